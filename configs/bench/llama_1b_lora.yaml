# The workload of bench/torch_lora.py: adapters on a random base, on random tokens.
model:
  name: llama
  options:
    vocab_size: 128256
    hidden_size: 2048
    intermediate_size: 8192
    num_hidden_layers: 16
    num_attention_heads: 32
    num_key_value_heads: 8
    tie_word_embeddings: true
  lora: {rank: 16}

data: {format: synthetic, context: 2048, samples: 2048, val_fraction: 0}

train: {epochs: 1000, max_steps: 30, batch_size: 8}
optimizer: {name: adamw, lr: 0.0002, weight_decay: 0.01, clip_norm: 1.0}
output: {log_every: 10, save: false}
