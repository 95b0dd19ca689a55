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
    - {embedding: {width: 8, positions: true}}
    - {transformer: {heads: 2, kv_heads: 2, causal: false, dropout: 0, rotary: false, gated: false, activation: gelu, bias: true, norm: layer_norm, drop_path: 0}}
    - layer_norm
    - {linear: {features: auto, bias: true}}
  base: null
  weights: null
  freeze: []
data:
  format: text
  stream: false
  train: ["/tmp/gputrain-formats/documents/text.txt"]
  val: []
  context: 16
  end_token: null
  tokenizer: bytes
  chat_format: null
  system_prompt: null
  encoding: null
  classes: null
  val_fraction: 0.1
  split_seed: 0
train:
  epochs: 2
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
