# The lenet workload of bench/torch_peer.py, on random bytes.
model: lenet

data:
  format: synthetic
  shape: [1, 28, 28]
  classes: 10
  samples: 60000
  val_fraction: 0
  normalize: {mean: [0.5], std: [0.29]}

train: {epochs: 1000, max_steps: 6000, batch_size: 256}
optimizer: {name: sgd, lr: 0.01, momentum: 0.9, weight_decay: 0.0005}
output: {log_every: 1000}
