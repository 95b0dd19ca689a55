# The workload of bench/torch_unet.py. `bench/masks.py speed` makes its files, and runs it.
model: unet
data: {format: images, path: images, masks: masks, size: 256, val_fraction: 0}
train: {epochs: 1000, max_steps: 150, batch_size: 32}
output: {save: false}
