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
    - silu
    - {dropout: 0.1}
    - {linear: {features: auto, bias: true}}
  weights: null
  freeze: []
data:
  format: csv
  train: "/tmp/gputrain-formats/table/table.csv"
  val: null
  target: [outcome]
  id: parcel
  ignore: [note]
  categorical: []
  missing: fill
  decimal: auto
  classes: null
  val_fraction: 0.2
  split_seed: 0
  normalize: auto
  normalize_targets: auto
  augment: {flip: false, pad_crop: 0, cutout: 0}
train:
  epochs: 12
  max_steps: null
  batch_size: 8
  accumulate: 1
  loss: cross_entropy
  label_smoothing: 0
  class_weights: {lost: 3}
  precision: auto
  validate_every: "4 steps"
  monitor: val_balanced_accuracy
  patience: null
  shuffle: true
  seed: 0
  deterministic: false
  timeout: "5m"
optimizer:
  name: sgd
  lr: 0.1
  weight_decay: 0
  momentum: 0.9
  nesterov: true
  clip_norm: null
  groups: []
schedule:
  name: step
  warmup_epochs: 0
  warmup_steps: null
  milestones: [6]
  gamma: 0.5
output:
  log_every: 3
  checkpoint_every: "5 steps"
  keep: 1
