# Learns a quantity from each picture, and validates on plants that it has not seen. docs/pictures.md walks through it.
model: hf:timm/resnet18.a1_in1k
data:
  format: images
  train: plants.csv    # with rows like: photos/0001.jpg,p17,12.5
  image_column: file
  split_by: plant
  target: height_cm
train: {epochs: 20, batch_size: 32, loss: mse, monitor: val_r2}
optimizer: {lr: 0.0003}
schedule: {name: plateau, patience: 2}
