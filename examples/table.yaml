# Learns one column of a spreadsheet from the others. docs/tables.md walks through it.
model:
  layers: [{linear: 32}, relu, {linear: auto}]
data:
  format: csv
  train: parcels.csv
  target: delivery
  id: parcel
  val_fraction: 0.2
train: {epochs: 100, batch_size: 16, class_weights: balanced, patience: 10}
optimizer: {lr: 0.003}
