# Gives each picture several labels, from a manifest. docs/pictures.md walks through it.
model: hf:timm/resnet18.a1_in1k
data:
  format: images
  train: labels.csv       # with rows like: photos/0001.jpg,beach;dog
  image_column: file
  target: tags
  label_separator: ';'
  augment: {flip: true}
train: {epochs: 10, batch_size: 32, pos_weight: balanced, monitor: val_auc}
optimizer: {lr: 0.0003}
