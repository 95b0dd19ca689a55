model: {from: base, lora: 2}
data: {format: text, train: chat.jsonl}
train: {epochs: 3, batch_size: 2}
output: {log_every: 3, checkpoint_every: 5 steps, keep: 100}
