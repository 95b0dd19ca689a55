model:
  layers: [{linear: 8}, relu, {linear: auto}]
data: {format: csv, train: table.csv, target: outcome, val_fraction: 0.25}
train: {epochs: 4, batch_size: 8}
output: {log_every: 3, checkpoint_every: 5 steps, keep: 100}
