#!/usr/bin/env python3
"""Trains the U-Net on a GPU, from folders of pictures and masks.

The pictures are the stamps of Tux Paint laid on clutter, and the masks are their alpha channels.
`accuracy` compares the mean IoU with that of the same recipe in PyTorch, and `speed` measures the loading.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import torch
from photos import MEAN, STD, train
from PIL import Image
from torch.nn import functional as F
from torch_unet import UNet

CONFIG = "configs/bench/unet.yaml"
EPOCHS, BATCH, SIDE, SEEDS = 30, 16, 128, range(3)


def write_stamps(folder: Path, stamps: Path) -> None:
    random = np.random.default_rng(0)
    for index, file in enumerate(sorted(stamps.glob("**/*.png"))):
        stamp = Image.open(file).convert("RGBA")
        mask = stamp.getchannel("A").point(lambda alpha: 255 * (alpha > 127))
        if mask.getextrema() != (0, 255):
            continue
        clutter = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8))
        picture = clutter.resize(stamp.size, Image.Resampling.BICUBIC)
        picture.paste(stamp, mask=stamp)
        for kind, image, extension in ("images", picture, "jpg"), ("masks", mask, "png"):
            part = folder / kind / ("train" if index % 5 else "val")
            part.mkdir(parents=True, exist_ok=True)
            image.save(part / f"{index}.{extension}")


def load_part(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    def load(kind: str, resample: int) -> torch.Tensor:
        files = sorted((folder / kind / part).iterdir())
        return torch.from_numpy(np.array([Image.open(file).resize((SIDE, SIDE), resample) for file in files]))

    images = (load("images", Image.Resampling.BILINEAR) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    return images.permute(0, 3, 1, 2).cuda(), load("masks", Image.Resampling.NEAREST).long().cuda() // 255


def iou_in_pytorch(folder: Path, seed: int) -> float:
    torch.manual_seed(seed)
    images, masks = load_part(folder, "train")
    model = UNet(2).cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0, fused=True)
    per_epoch = len(images) // BATCH
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: (1 + math.cos(math.pi * step / (EPOCHS * per_epoch))) / 2
    )
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        for rows in (
            rows for _ in range(EPOCHS) for rows in torch.randperm(len(images)).split(BATCH)[:per_epoch]
        ):
            flips = torch.rand(BATCH, 1, 1, device="cuda") < 0.5
            x = torch.where(flips[:, None], images[rows].flip(-1), images[rows])
            optimizer.zero_grad()
            F.cross_entropy(model(x), torch.where(flips, masks[rows].flip(-1), masks[rows])).backward()
            optimizer.step()
            schedule.step()
        images, masks = load_part(folder, "val")
        with torch.no_grad():
            guesses = model.eval()(images).argmax(1)
    return (
        float(
            sum(((guesses == c) & (masks == c)).sum() / ((guesses == c) | (masks == c)).sum() for c in (0, 1))
        )
        / 2
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed"])
    parser.add_argument(
        "--stamps",
        type=Path,
        default="/usr/share/tuxpaint/stamps",
        help="Debian has them in tuxpaint-stamps-default",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_stamps(folder, arguments.stamps)
        files = {
            "data.path": f"{folder}/images",
            "data.masks": f"{folder}/masks",
            "data.normalize": "imagenet",
        }
        if arguments.what == "speed":
            for name, stream in ("from data on the GPU", False), ("from files", True):
                run = train(folder, CONFIG, files | {"data.stream": stream})
                print(f"{name}: {run['step_ms']:.2f} ms a step")
            return
        recipe = files | {"data.size": SIDE, "data.augment.flip": True, "schedule": "cosine"}
        recipe |= {"train": {"epochs": EPOCHS, "batch_size": BATCH}}
        print(
            "ours:",
            *(f"{train(folder, CONFIG, recipe | {'train.seed': seed})['val_iou']:.4f}" for seed in SEEDS),
        )
        print("PyTorch:", *(f"{iou_in_pytorch(folder, seed):.4f}" for seed in SEEDS))


if __name__ == "__main__":
    main()
