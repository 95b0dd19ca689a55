# Classifies recordings, and validates on people whom it has not seen. docs/signals.md walks through it.
model:
  layers:
    - conv1d: {channels: 32, kernel: 7, padding: 3, bias: false}
    - batch_norm
    - relu
    - max_pool1d: 4
    - conv1d: {channels: 64, kernel: 5, padding: 2, bias: false}
    - batch_norm
    - relu
    - global_avg_pool
    - linear: auto
data:
  format: npy
  train: {inputs: recordings.npy, targets: classes.npy}
  layout: ncl             # samples, channels, length
  split_by: people.npy    # a number for each sample
train: {epochs: 20, batch_size: 32, monitor: val_f1}
