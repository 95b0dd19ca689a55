# Its pictures are transparent, deep, in a thumbnail folder, or WebP. Later rules read each of these differently.
model:
  layers: [{conv: {channels: 4, kernel: 3}}, relu, global_avg_pool, {linear: auto}]
data: {format: images, path: photos, size: 6, val_fraction: 0.3}
train: {epochs: 6, batch_size: 5}
optimizer: {lr: 0.02}
output: {log_every: 2}
