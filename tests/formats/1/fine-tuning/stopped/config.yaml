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
  weights: "/tmp/gputrain-formats/pictures/finished/model.safetensors"
  freeze: ["0", "3", "4"]
data:
  format: images
  path: "/tmp/gputrain-formats/fine-tuning/photos"
  stream: false
  size: 12
  crop_fraction: 0.875
  classes: null
  val_fraction: 0.1
  split_seed: 0
  normalize: auto
  normalize_targets: auto
  augment: {flip: true, pad_crop: 1, cutout: 0, resized_crop: false}
train:
  epochs: 12
  max_steps: null
  batch_size: 4
  accumulate: 1
  loss: cross_entropy
  label_smoothing: 0
  class_weights: null
  precision: auto
  validate_every: "4 steps"
  monitor: val_loss
  patience: null
  shuffle: true
  seed: 0
  deterministic: false
  timeout: "5m"
optimizer:
  name: adamw
  lr: 0.005
  weight_decay: 0.1
  betas: [0.9, 0.999]
  eps: 1.0e-08
  clip_norm: 1
  groups: [{match: ["10"], lr_scale: 4, weight_decay: null}]
schedule:
  name: linear
  warmup_epochs: 0
  warmup_steps: null
output:
  log_every: 3
  checkpoint_every: "5 steps"
  keep: 1
