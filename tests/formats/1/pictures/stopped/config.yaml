devices:
  gpus: null
  cpu: 1
  exclude: []
  pools: {}
  order: listed
  shares: equal
  ranks_per_gpu: 1
  memory_limit: null
  exclusive: false
  bind_cpus: true
model:
  layers:
    - {conv: {channels: 4, kernel: 3, stride: 1, padding: 1, dilation: 1, groups: 1, bias: true}}
    - relu
    - {max_pool: {kernel: 2, stride: 2, padding: 0}}
    - {conv: {channels: 4, kernel: 3, stride: 1, padding: 1, dilation: 1, groups: 1, bias: false}}
    - batch_norm
    - relu
    - {residual: [{conv: {channels: 4, kernel: 1, stride: 1, padding: 0, dilation: 1, groups: 1, bias: false}}, batch_norm, gelu]}
    - {avg_pool: {kernel: 2, stride: 2, padding: 0}}
    - {dropout: 0.2}
    - flatten
    - {linear: {features: auto, bias: true}}
  weights: null
  freeze: []
data:
  format: images
  path: "/tmp/gputrain-formats/pictures/photos"
  stream: false
  size: 12
  crop_fraction: 0.875
  classes: null
  val_fraction: 0.34
  split_seed: 0
  normalize: auto
  normalize_targets: auto
  augment: {flip: true, pad_crop: 0, cutout: 3, resized_crop: true}
train:
  epochs: 8
  max_steps: null
  batch_size: 4
  accumulate: 1
  loss: cross_entropy
  label_smoothing: 0.1
  class_weights: null
  precision: auto
  validate_every: "4 steps"
  monitor: val_loss
  patience: null
  shuffle: true
  seed: 3
  deterministic: false
  timeout: "5m"
optimizer:
  name: adamw
  lr: 0.01
  weight_decay: 0.05
  betas: [0.9, 0.999]
  eps: 1.0e-08
  clip_norm: null
  groups: [{match: [bias, norm], lr_scale: null, weight_decay: 0}]
schedule:
  name: cosine
  warmup_epochs: 0
  warmup_steps: 2
output:
  log_every: 3
  checkpoint_every: "5 steps"
  keep: 1
