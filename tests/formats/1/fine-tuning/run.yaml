model:
  layers:
    - conv: {channels: 4, kernel: 3, padding: 1}
    - relu
    - max_pool: 2
    - conv: {channels: 4, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - residual: [{conv: {channels: 4, kernel: 1, bias: false}}, batch_norm, gelu]
    - avg_pool: 2
    - dropout: 0.2
    - flatten
    - linear: auto
  weights: ../pictures/finished/model.safetensors
  freeze: ["0", "3", "4"]
data: {format: images, path: photos, size: 12, augment: {flip: true, pad_crop: 1}}
train: {epochs: 12, batch_size: 4, validate_every: 4 steps}
optimizer: {lr: 0.005, weight_decay: 0.1, clip_norm: 1, groups: [{match: ["10"], lr_scale: 4}]}
schedule: linear
output: {log_every: 3, checkpoint_every: 5 steps, keep: 1}
