model: {name: unet, options: {widths: [2, 4]}}
data: {format: images, path: images, masks: masks, size: 4, val_fraction: 0.25}
train: {epochs: 4, batch_size: 2, loss: dice}
output: {log_every: 3, checkpoint_every: 5 steps, keep: 100}
