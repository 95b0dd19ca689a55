# The resnet18 workload of bench/torch_peer.py, on random bytes.
model: resnet18

data:
  format: synthetic
  shape: [3, 224, 224]
  classes: 1000
  samples: 4096
  val_fraction: 0
  normalize: {mean: [0.5], std: [0.29]}

train: {epochs: 1000, max_steps: 200, batch_size: 256}
optimizer: {name: sgd, lr: 0.01, momentum: 0.9, weight_decay: 0.0005}
output: {log_every: 50}
