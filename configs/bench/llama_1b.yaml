# The llama_1b workload of bench/torch_language.py, on random tokens.
model:
  name: llama
  options:
    vocab_size: 128256
    hidden_size: 2048
    intermediate_size: 8192
    num_hidden_layers: 16
    num_attention_heads: 32
    num_key_value_heads: 8
    rms_norm_eps: 0.00001
    tie_word_embeddings: true

data: {format: synthetic, context: 2048, samples: 2048, val_fraction: 0}

train: {epochs: 1000, max_steps: 30, batch_size: 8}
optimizer: {name: adamw, lr: 0.0003, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1.0}
output: {log_every: 10, save: false}
