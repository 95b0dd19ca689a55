# A small U-Net that maps one image to another: arrays of [samples, channels, height, width], with sides divisible by 4.
model:
  layers:
    - conv: {channels: 16, kernel: 3, padding: 1}
    - relu
    - concat:
        - max_pool: 2
        - conv: {channels: 32, kernel: 3, padding: 1}
        - relu
        - concat: [{max_pool: 2}, {conv: {channels: 32, kernel: 3, padding: 1}}, relu, {upsample: 2}]
        - conv: {channels: 16, kernel: 3, padding: 1}
        - relu
        - upsample: 2
    - conv: {channels: 16, kernel: 3, padding: 1}
    - relu
    - conv: {channels: auto, kernel: 1}
data:
  format: npy
  train: {inputs: noisy.npy, targets: clean.npy}
  augment: {flip: true}
train: {epochs: 20, batch_size: 16, loss: mse}
optimizer: {lr: 0.003}
schedule: cosine
