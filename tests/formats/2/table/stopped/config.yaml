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
    - {linear: {features: 8, bias: true}}
    - relu
    - {linear: {features: auto, bias: true}}
  base: null
  weights: null
  freeze: []
data:
  format: csv
  train: "/tmp/gputrain-formats/table/table.csv"
  val: null
  target: [outcome]
  id: null
  ignore: []
  categorical: []
  missing: error
  decimal: auto
  encoding: null
  classes: null
  val_fraction: 0.25
  split_seed: 0
  normalize: auto
  normalize_targets: auto
  augment: {flip: false, pad_crop: 0, cutout: 0}
train:
  epochs: 4
  max_steps: null
  batch_size: 8
  accumulate: 1
  recompute: false
  exchange: fp32
  shard_optimizer: false
  sync_batch_norm: false
  loss: cross_entropy
  label_smoothing: 0
  class_weights: null
  precision: auto
  validate_every: "1 epoch"
  monitor: val_loss
  patience: null
  shuffle: true
  seed: 0
  deterministic: false
  timeout: "5m"
  ema: null
optimizer:
  name: adamw
  lr: 0.001
  weight_decay: 0
  betas: [0.9, 0.999]
  eps: 1.0e-08
  clip_norm: null
  groups: []
schedule:
  name: constant
  warmup_epochs: 0
  warmup_steps: null
output:
  log_every: 3
  checkpoint_every: "5 steps"
  keep: 100
