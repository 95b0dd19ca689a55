# Fine-tunes EfficientNet-B0 on a folder of classes, with the augmentations that such models are trained with.
# Run it with --set data.path=FOLDER. docs/pretrained.md explains the model, and docs/config.md the rest.
model:
  from: hf:timm/efficientnet_b0.ra_in1k
  options: {drop_rate: 0.2, drop_path_rate: 0.2}
data:
  format: images
  path: photos
  augment: {resized_crop: true, flip: true, trivial: true, color_jitter: 0.4, mixup: 0.2, cutmix: 1.0}
train: {epochs: 20, batch_size: 64, label_smoothing: 0.1, ema: 0.999, monitor: val_accuracy}
optimizer:
  lr: 0.001
  weight_decay: 0.05
  groups: [{match: [bias, norm], weight_decay: 0}]
schedule: {name: cosine, warmup_epochs: 1}
