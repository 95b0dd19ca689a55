# The vit_b16 workload of bench/torch_peer.py, on random bytes.
model: vit_b16

data:
  format: synthetic
  shape: [3, 224, 224]
  classes: 1000
  samples: 4096
  val_fraction: 0
  normalize: {mean: [0.5], std: [0.29]}

train: {epochs: 1000, max_steps: 80, batch_size: 256}
optimizer: {name: adamw, lr: 0.001, weight_decay: 0.01}
output: {log_every: 50, save: false}
