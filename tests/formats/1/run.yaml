model:
  layers: [{conv: {channels: 2, kernel: 2, bias: false}}, batch_norm, relu, {dropout: 0.1}, flatten, {linear: auto}]
data:
  format: npy
  train: {inputs: inputs.npy, targets: labels.npy}
  augment: {flip: true, pad_crop: 1}
train: {epochs: 2, batch_size: 6, validate_every: 4 steps}
optimizer: {lr: 0.01}
schedule: cosine
output: {log_every: 3, checkpoint_every: 5 steps, keep: 3}
