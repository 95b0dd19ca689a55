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
data:
  format: images
  path: photos
  size: 12
  val_fraction: 0.34
  augment: {flip: true, resized_crop: true, cutout: 3}
train: {epochs: 8, batch_size: 4, validate_every: 4 steps, label_smoothing: 0.1, seed: 3}
optimizer: {name: adamw, lr: 0.01, weight_decay: 0.05, groups: [{match: [bias, norm], weight_decay: 0}]}
schedule: {name: cosine, warmup_steps: 2}
output: {log_every: 3, checkpoint_every: 5 steps, keep: 1}
