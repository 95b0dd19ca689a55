# Fashion-MNIST with two convolutions.
model: lenet

data:
  format: idx
  path: ../data/fashion-mnist
  normalize: {mean: [0.2860], std: [0.3530]}

train: {epochs: 10, batch_size: 256}
optimizer: {name: sgd, lr: 0.05, momentum: 0.9, nesterov: true, weight_decay: 0.0005}
schedule: cosine
