# Fashion-MNIST with a three-layer perceptron.
model: mlp

data:
  format: idx
  path: ../data/fashion-mnist
  normalize: {mean: [0.2860], std: [0.3530]}

train: {epochs: 10, batch_size: 256}
optimizer: {name: adamw, lr: 0.001, weight_decay: 0.01}
schedule: cosine
