# The mlp workload of bench/torch_peer.py, on random bytes.
model: mlp

data:
  format: synthetic
  shape: [1, 28, 28]
  classes: 10
  samples: 60000
  val_fraction: 0
  normalize: {mean: [0.5], std: [0.29]}

train: {epochs: 1000, max_steps: 20000, batch_size: 256}
optimizer: {name: adamw, lr: 0.001, weight_decay: 0.01}
output: {log_every: 1000}
