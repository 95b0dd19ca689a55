# Fashion-MNIST with a small vision transformer. It needs a GPU to finish in reasonable time.
model:
  name: vit_s16
  options: {patch_size: 4, embed_dim: 128, depth: 6, num_heads: 4, mlp_ratio: 2}

data:
  format: idx
  path: ../data/fashion-mnist
  normalize: {mean: [0.2860], std: [0.3530]}
  augment: {flip: true, pad_crop: 2}

train: {epochs: 20, batch_size: 512, label_smoothing: 0.1}
optimizer: {name: adamw, lr: 0.002, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 2}
