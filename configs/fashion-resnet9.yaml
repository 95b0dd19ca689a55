# Fashion-MNIST with a nine-layer ResNet. It needs a GPU to finish in reasonable time.
model: resnet9

data:
  format: idx
  path: ../data/fashion-mnist
  normalize: {mean: [0.2860], std: [0.3530]}
  augment: {flip: true, pad_crop: 2}

train: {epochs: 15, batch_size: 512, label_smoothing: 0.1}
optimizer: {name: sgd, lr: 0.2, momentum: 0.9, nesterov: true, weight_decay: 0.0005}
schedule: {name: cosine, warmup_epochs: 2}
