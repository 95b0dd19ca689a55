model:
  layers: [{conv: {channels: 4, kernel: 3, bias: false}}, batch_norm, relu, global_avg_pool, {linear: auto}]
data: {format: images, path: photos, size: 8, val_fraction: 0.25, augment: {flip: true}}
train: {epochs: 4, batch_size: 4}
output: {log_every: 3, checkpoint_every: 5 steps, keep: 100}
