"""The same experiment in PyTorch, from a gputrain config. Only the random choices are ours.

A sequence has the axes [samples, channels, positions] here, so that layers for pictures take it too.
"""

import math
from dataclasses import dataclass

import numpy as np
import oracle_sequences as sequences
import pytest
import torch
from torch import nn
from torch.nn import functional as F

MASK = 2**64 - 1
ORDER, SAMPLE = 1, 2


def key_at(key, *indices):
    for index in indices:
        z = (key + (index + 1) * 0x9E3779B97F4A7C15) & MASK
        z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & MASK
        z = ((z ^ z >> 27) * 0x94D049BB133111EB) & MASK
        key = z ^ z >> 31
    return key


def below(key, bound):
    return (key >> 32) * bound >> 32


def shuffled(index, count, key):
    half = max(2, math.ceil(math.log(count, 4) - 1e-9))
    while True:
        left, right = divmod(index, 1 << half)
        for step in range(6):
            left, right = right, left ^ key_at(key, right * 6 + step) % (1 << half)
        index = left << half | right
        if index < count:
            return index


def kept_values(keys, stream, count, rate):
    """Returns a row of `count` draws for each key, each true with the probability 1 - rate."""
    rows = np.array([key_at(key, 0, stream) for key in keys], np.uint64)[:, None]
    draws = key_at(rows, np.arange(count, dtype=np.uint64)) >> np.uint64(40)
    return torch.from_numpy(draws.astype(np.float32) / 2**24 >= np.float32(rate))


class Dropout(nn.Module):
    """Takes the masks that gputrain draws, which count elements with the channels last."""

    def __init__(self, rate, number, keys):
        super().__init__()
        self.rate, self.number, self.keys = rate, number, keys

    def forward(self, x):
        if not self.training:
            return x
        keep = kept_values(self.keys, self.number, x[0].numel(), self.rate).to(x.device)
        return x * keep.view(x.movedim(1, -1).shape).movedim(-1, 1) / (1 - self.rate)


class Residual(nn.Sequential):
    def forward(self, x):
        y = x
        for name, layer in self.named_children():
            y = y if name == "shortcut" else layer(y)
        return y + (self.shortcut(x) if hasattr(self, "shortcut") else x)


class Concat(nn.Sequential):
    def forward(self, x):
        return torch.cat([x, super().forward(x)], 1)


class LayerNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class DropPath(Dropout):
    def forward(self, x):
        if not self.training:
            return x
        keep = torch.tensor([(key_at(key, 0, self.number) >> 40) / 2**24 >= self.rate for key in self.keys])
        return (x.movedim(0, -1) * keep.to(x.device)).movedim(-1, 0) / (1 - self.rate)


class LayerScale(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(channels))

    def forward(self, x):
        return (x.movedim(1, -1) * self.gamma).movedim(-1, 1)


class Builder:
    PLAIN = {
        "relu": nn.ReLU,
        "gelu": nn.GELU,
        "gelu_tanh": lambda: nn.GELU("tanh"),
        "silu": nn.SiLU,
        "tanh": nn.Tanh,
        "sigmoid": nn.Sigmoid,
        "flatten": nn.Flatten,
        "global_avg_pool": lambda: nn.AdaptiveAvgPool2d(1),
    }

    def __init__(self, vocabulary=0, end_token=-1):
        self.tokens = sequences.Tokens(vocabulary, end_token)
        self.keys = []
        self.dropouts = 0

    def sequence(self, layers, x, container=nn.Sequential):
        modules = []
        for layer in layers:
            kind, options = (layer, {}) if isinstance(layer, str) else next(iter(layer.items()))
            modules.append(self.layer(kind, options, x).eval())
            x = modules[-1](x)
        return container(*modules)

    def layer(self, kind, options, x):
        if kind == "repeat":
            return nn.Sequential(*(self.sequence(options["layers"], x) for _ in range(options["times"])))
        if module := sequences.layer(kind, options, x, self.tokens):
            return module
        if kind in self.PLAIN:
            return self.PLAIN[kind]()
        if kind in ("conv", "conv_transpose"):
            rest = {key: value for key, value in options.items() if key not in ("channels", "kernel")}
            conv = nn.Conv2d if kind == "conv" else nn.ConvTranspose2d
            return conv(x.shape[1], options["channels"], options["kernel"], **rest)
        if kind == "linear":
            options = options if isinstance(options, dict) else {"features": options}
            return nn.Linear(x.shape[1], options["features"], options.get("bias", True))
        if kind == "batch_norm":
            return (nn.BatchNorm2d if x.dim() == 4 else nn.BatchNorm1d)(x.shape[1], **options)
        if kind == "group_norm":
            options = options if isinstance(options, dict) else {"groups": options}
            return nn.GroupNorm(options["groups"], x.shape[1], options.get("eps", 1e-5))
        if kind == "leaky_relu":
            return nn.LeakyReLU(**options) if isinstance(options, dict) else nn.LeakyReLU(options)
        if kind in ("max_pool", "avg_pool"):
            options = options if isinstance(options, dict) else {"kernel": options}
            pool = nn.MaxPool2d if kind == "max_pool" else nn.AvgPool2d
            return pool(options["kernel"], options.get("stride"), options.get("padding", 0))
        if kind == "upsample":
            options = options if isinstance(options, dict) else {"factor": options, "mode": "nearest"}
            return nn.Upsample(scale_factor=options["factor"], mode=options["mode"])
        if kind == "layer_norm":
            return LayerNorm(x.shape[1], **options)
        if kind == "layer_scale":
            return LayerScale(x.shape[1])
        if kind == "squeeze_excite":
            return pytest.importorskip("torchvision.ops", reason="needs torchvision").SqueezeExcitation(
                x.shape[1], round(x.shape[1] * (options or 0.25))
            )
        if kind in ("dropout", "drop_path"):
            self.dropouts += 1
            return (Dropout if kind == "dropout" else DropPath)(options, self.dropouts - 1, self.keys)
        if kind == "concat":
            return self.sequence(options, x, Concat)
        options = options if isinstance(options, dict) else {"layers": options}
        block = self.sequence(options["layers"], x, Residual)
        if "shortcut" in options:
            block.shortcut = self.sequence(options["shortcut"], x)
        return block


def moved(image, key, augment, fill):
    pad = augment.get("pad_crop", 0)
    top, left = (below(key_at(key, i), 2 * pad + 1) for i in (2, 3))
    height, width = image.shape[-2:]
    image = F.pad(image, (pad,) * 4, value=fill)[..., top : top + height, left : left + width]
    return image.flip(-1) if augment.get("flip") and below(key_at(key, 1), 2) else image


def with_hole(image, key, side):
    top, left = (below(key_at(key, 4 + i), image.shape[1 + i]) - side // 2 for i in (0, 1))
    image = image.clone()
    image[:, max(top, 0) : top + side, max(left, 0) : left + side] = 0
    return image


def make_optimizer(model, config):
    norms = (nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)
    groups = []
    for name, parameter in model.named_parameters():
        layer, _, role = name.rpartition(".")
        kinds = {role, "norm"} if isinstance(model.get_submodule(layer), norms) else {role}
        rates = {"lr_scale": 1, "weight_decay": config.get("weight_decay", 0)}
        for group in config.get("groups", []):
            if any(match in kinds or name.startswith(f"{match}.") for match in group["match"]):
                rates |= group
        lr = config["lr"] * rates["lr_scale"]
        groups.append({"params": [parameter], "lr": lr, "weight_decay": rates["weight_decay"]})
    options = {key: config[key] for key in ("betas", "eps", "momentum", "nesterov") if key in config}
    return (torch.optim.SGD if config["name"] == "sgd" else torch.optim.AdamW)(groups, **options)


def make_scheduler(optimizer, config, steps, per_epoch):
    schedulers = torch.optim.lr_scheduler
    warmup = config.get("warmup_steps", config.get("warmup_epochs", 0) * per_epoch)
    milestones = [epoch * per_epoch - warmup for epoch in config.get("milestones", [])]
    main = {
        "constant": lambda: schedulers.ConstantLR(optimizer, 1),
        "cosine": lambda: schedulers.CosineAnnealingLR(optimizer, steps - warmup),
        "linear": lambda: schedulers.LinearLR(optimizer, 1, config.get("final", 0), steps - warmup),
        "step": lambda: schedulers.MultiStepLR(optimizer, milestones, config.get("gamma", 0.1)),
    }[config.get("name", "constant")]()
    if not warmup:
        return main
    rising = schedulers.LinearLR(optimizer, 1 / warmup, 1, warmup - 1)
    return schedulers.SequentialLR(optimizer, [rising, main], [warmup])


def cross_entropy_and_dice(logits, labels):
    """The second term is MONAI's DiceLoss. Each sample counts by its labelled pixels."""
    counted = (labels >= 0)[:, None]
    predicted = logits.softmax(1) * counted
    labelled = F.one_hot(labels.clamp(0), logits.shape[1]).movedim(-1, 1) * counted
    dice = (2 * (predicted * labelled).sum((2, 3)) + 1e-5) / ((predicted + labelled).sum((2, 3)) + 1e-5)
    weights = counted.sum((1, 2, 3)) / counted.sum()
    return F.cross_entropy(logits, labels, ignore_index=-1) + (weights * (1 - dice.mean(1))).sum()


def make_loss(config, targets, classes):
    if config.get("loss") == "dice":
        return cross_entropy_and_dice
    if weight := config.get("pos_weight"):
        weight = (1 - targets).sum(0) / targets.sum(0) if weight == "balanced" else torch.tensor(weight)
        return nn.BCEWithLogitsLoss(pos_weight=weight)
    plain = {"bce": nn.BCEWithLogitsLoss, "mse": nn.MSELoss, "l1": nn.L1Loss, "huber": nn.HuberLoss}
    if config.get("loss") in plain:
        return plain[config["loss"]]()
    weights = config.get("class_weights")
    if weights == "balanced":
        weights = targets.numel() / (classes * targets.flatten().bincount())
    elif weights:
        weights = torch.tensor([float(weights.get(c, 1)) for c in range(classes)])
    smoothing = config.get("label_smoothing", 0)
    return nn.CrossEntropyLoss(weights, ignore_index=-1, label_smoothing=smoothing)


def moments(values):
    axes = [axis for axis in range(values.dim()) if axis != 1]
    return values.mean(axes, keepdim=True), values.std(axes, correction=0, keepdim=True)


@dataclass
class Outcome:
    losses: list
    rates: list
    val_loss: float
    val_output: torch.Tensor


def train(model, keys, config, inputs, targets):
    """Trains `model` in place, and then scores it on the training set."""
    settings, augment = config["train"], config["data"].get("augment", {})
    x = torch.from_numpy(inputs / np.float32(255) if inputs.dtype == np.uint8 else inputs)
    y = torch.from_numpy(targets)
    mean, std = moments(x)
    y_mean, y_std = moments(y) if settings.get("loss") in ("mse", "l1", "huber") else (None, None)
    loss_function = make_loss(settings, y, model.eval()(x[:1]).shape[1])

    def loss_of(output, wanted):
        wanted = wanted if y_mean is None else (wanted - y_mean) / y_std
        return loss_function(output.view_as(wanted) if output.numel() == wanted.numel() else output, wanted)

    batch, steps, seed = settings["batch_size"], settings["max_steps"], settings.get("seed", 0)
    per_epoch = len(x) // batch
    optimizer = make_optimizer(model, config["optimizer"])
    scheduler = make_scheduler(optimizer, config.get("schedule", {}), steps, per_epoch)
    losses, rates = [], []
    for step in range(steps):
        epoch, first = divmod(step, per_epoch)
        positions = range(first * batch, (first + 1) * batch)
        rows = [shuffled(position, len(x), key_at(seed, ORDER, epoch)) for position in positions]
        keys[:] = [key_at(seed, SAMPLE, epoch, position) for position in positions]
        batch_x, batch_y = x[rows], y[rows]
        if augment:
            batch_x = torch.stack([moved(*pair, augment, 0) for pair in zip(batch_x, keys, strict=True)])
        if augment and y.dim() > 2:
            fill = 0 if y.is_floating_point() else -1
            batch_y = torch.stack([moved(*pair, augment, fill) for pair in zip(batch_y, keys, strict=True)])
        batch_x = (batch_x - mean) / std
        if side := augment.get("cutout"):
            batch_x = torch.stack([with_hole(*pair, side) for pair in zip(batch_x, keys, strict=True)])

        optimizer.zero_grad()
        loss = loss_of(model.train()(batch_x), batch_y)
        loss.backward()
        if limit := config["optimizer"].get("clip_norm"):
            nn.utils.clip_grad_norm_(model.parameters(), limit)
        losses.append(loss.item())
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        output = model.eval()((x - mean) / std)
        return Outcome(losses, rates, loss_of(output, y).item(), output)
