model: {layers: [linear: 8, tanh, linear: auto]}
data: {format: csv, train: table.csv, target: [rent, heating], categorical: [floor], val_fraction: 0.2}
train: {epochs: 12, batch_size: 8, accumulate: 2, loss: mse, validate_every: 4 steps}
optimizer: {lr: 0.02}
output: {log_every: 3, checkpoint_every: 5 steps, keep: 1}
