model: {layers: [linear: 8, silu, dropout: 0.1, linear: auto]}
data: {format: csv, train: table.csv, target: outcome, id: parcel, ignore: [note], missing: fill, val_fraction: 0.2}
train: {epochs: 12, batch_size: 8, validate_every: 4 steps, class_weights: {lost: 3}, monitor: val_balanced_accuracy}
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, nesterov: true}
schedule: {name: step, milestones: [6], gamma: 0.5}
output: {log_every: 3, checkpoint_every: 5 steps, keep: 1}
