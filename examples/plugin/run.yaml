# Trains with the plugin's layer and loss, once it is built in build/ beside this file. docs/plugins.md explains it.
model:
  plugins: [build/libsnake.so]
  layers: [linear: 32, snake: 0.5, linear: auto]
data: {format: csv, train: ../parcels.csv, target: weight_kg, id: parcel, missing: fill}
train: {epochs: 30, batch_size: 16, loss: huber}
