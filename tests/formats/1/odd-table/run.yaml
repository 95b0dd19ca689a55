# Later rules read each column of its table differently, and the label -100.
model:
  layers: [{linear: 4}, relu, {linear: auto}]
data: {format: csv, train: table.csv, target: y, categorical: [code], missing: fill, val_fraction: 0.25}
train: {epochs: 4, batch_size: 6}
optimizer: {lr: 0.02}
output: {log_every: 2}
