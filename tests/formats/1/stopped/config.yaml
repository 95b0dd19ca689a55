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
    - {conv: {channels: 2, kernel: 2, stride: 1, padding: 0, dilation: 1, groups: 1, bias: false}}
    - batch_norm
    - relu
    - {dropout: 0.1}
    - flatten
    - {linear: {features: auto, bias: true}}
  weights: null
  freeze: []
data:
  format: npy
  stream: false
  train: {inputs: "/tmp/format-1/inputs.npy", targets: "/tmp/format-1/labels.npy"}
  val: null
  layout: null
  classes: null
  val_fraction: 0.1
  split_seed: 0
  normalize: auto
  normalize_targets: auto
  augment: {flip: true, pad_crop: 1, cutout: 0}
train:
  epochs: 2
  max_steps: null
  batch_size: 6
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
  lr: 0.01
  weight_decay: 0
  betas: [0.9, 0.999]
  eps: 1.0e-08
  clip_norm: null
  groups: []
schedule:
  name: cosine
  warmup_epochs: 0
  warmup_steps: null
output:
  log_every: 3
  checkpoint_every: "5 steps"
  keep: 3
