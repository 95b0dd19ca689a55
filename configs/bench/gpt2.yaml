# The gpt2 workload of bench/torch_language.py, on random tokens.
# The peer pads its vocabulary to 50,304 by hand. Here it keeps GPT-2's own 50,257.
model: gpt2

data: {format: synthetic, context: 1024, samples: 4096, val_fraction: 0}

train: {epochs: 1000, max_steps: 60, batch_size: 32}
optimizer: {name: adamw, lr: 0.0003, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1.0}
output: {log_every: 10, save: false}
