model:
  layers: [{embedding: {width: 8}}, {transformer: 2}, layer_norm, {linear: auto}]
data: {format: text, train: text.txt, tokenizer: bytes, context: 16}
train: {epochs: 2}
output: {log_every: 3, checkpoint_every: 5 steps, keep: 100}
