data:
  format: host
  shape: [2, 4, 4]
  type: uint8
  classes: 3
  normalize: {mean: [0.5, 0.4], std: [0.3, 0.2]}
  augment: {flip: true}
train: {batch_size: 6, max_steps: 10, seed: 5}
optimizer: {lr: 0.02}
schedule: cosine
