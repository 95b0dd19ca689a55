# Fine-tunes a published ResNet on photos/, which has a folder for each class. docs/pictures.md walks through it.
model:
  name: resnet18
  weights: hf:timm/resnet18.a1_in1k
  freeze: [conv1, bn1, layer1]
data:
  format: images
  path: photos
  augment: {resized_crop: true, flip: true}
train: {epochs: 10, batch_size: 32, monitor: val_accuracy}
optimizer:
  lr: 0.0003
  groups: [{match: [fc], lr_scale: 10}]
schedule: {name: cosine, warmup_epochs: 1}
