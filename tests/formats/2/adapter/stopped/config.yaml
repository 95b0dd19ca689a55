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
  name: llama
  options: {vocab_size: 259, initializer_range: 0.02, tie_word_embeddings: false, hidden_size: 8, num_hidden_layers: 1, intermediate_size: 8, num_attention_heads: 2, attention_dropout: 0, rope_theta: 100000, rope_scaling: null, hidden_act: silu, rms_norm_eps: 1.0e-06, attention_bias: false, mlp_bias: false, max_position_embeddings: 128}
  lora: {rank: 2, alpha: 4, dropout: 0, targets: []}
  base: null
  weights: "/tmp/gputrain-formats/adapter/base"
  freeze: []
data:
  format: text
  stream: false
  train: ["/tmp/gputrain-formats/adapter/chat.jsonl"]
  val: []
  context: 128
  end_token: null
  tokenizer: null
  chat_format: null
  system_prompt: null
  encoding: null
  classes: null
  val_fraction: 0.1
  split_seed: 0
train:
  epochs: 3
  max_steps: null
  batch_size: 2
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
