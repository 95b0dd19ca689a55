# A GPT-2 of six layers that learns a text byte by byte. It needs a GPU to finish in reasonable time.
model:
  name: gpt2
  options: {n_positions: 256, n_embd: 384, n_layer: 6, n_head: 6}

data: {format: text, train: ../data/book.txt, tokenizer: bytes, val_fraction: 0.05}

train: {epochs: 1000, max_steps: 2000, batch_size: 64, validate_every: 500 steps}
optimizer: {name: adamw, lr: 0.001, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1.0}
schedule: {name: cosine, warmup_steps: 100}
