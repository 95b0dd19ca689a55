# Learns a class for each pixel, from pictures and their masks. docs/masks.md walks through it.
model: unet
data:
  format: images
  path: images    # images/0001.jpg
  masks: masks    # masks/0001.png
  size: 256
  augment: {flip: true}
train: {epochs: 40, batch_size: 16, loss: dice, monitor: val_iou}
schedule: {name: cosine, warmup_epochs: 1}
