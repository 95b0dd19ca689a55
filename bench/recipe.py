#!/usr/bin/env python3
"""Runs examples/full-recipe.yaml on a GPU.

`accuracy` compares it with the same recipe in PyTorch, and `speed` measures it from JPEG files.
"""

import argparse
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import timm
import timm.optim
import timm.utils
import torch
from photos import CORES, MEAN, STD, train, write_fashion_folders, write_photos
from torchvision import datasets
from torchvision.transforms import InterpolationMode, v2

CONFIG = "examples/full-recipe.yaml"
EPOCHS, SEEDS = 5, range(3)


def batches(folder: Path, steps: list[Any], training: bool) -> Any:
    to_floats = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    images = datasets.ImageFolder(folder, v2.Compose(steps + to_floats))
    options = {"num_workers": max(1, CORES // len(SEEDS)), "persistent_workers": True, "pin_memory": True}
    return torch.utils.data.DataLoader(
        images, 64, shuffle=training, drop_last=training, multiprocessing_context="fork", **options
    )


def accuracy_in_pytorch(folder: Path, source: str, seed: int) -> float:
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    name = source.replace("hf:", "hf-hub:") if source.startswith("hf:") else f"local-dir:{source}"
    model = timm.create_model(name, pretrained=True, num_classes=10, drop_rate=0.2, drop_path_rate=0.2)
    model.cuda().to(memory_format=torch.channels_last)
    average = timm.utils.ModelEmaV3(model, 0.999, use_warmup=True)
    bicubic = InterpolationMode.BICUBIC
    augment = [
        v2.RandomResizedCrop(224, interpolation=bicubic),
        v2.TrivialAugmentWide(),
        v2.ColorJitter(0.4, 0.4, 0.4),
        v2.RandomHorizontalFlip(),
    ]
    training = batches(folder / "train", augment, True)
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=10), v2.CutMix(alpha=1.0, num_classes=10)])
    optimizer = timm.optim.create_optimizer_v2(model, "adamw", 0.001, weight_decay=0.05)
    warm = len(training)

    def rate(step: int) -> float:
        cosine = (1 + math.cos(math.pi * (step - warm) / ((EPOCHS - 1) * warm))) / 2
        return (step + 1) / warm if step < warm else cosine

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        for step, (x, y) in enumerate((batch for _ in range(EPOCHS) for batch in training), 1):
            x, y = mix(x.cuda(), y.cuda())
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
            average.update(model, step)
        validation = batches(folder / "val", [v2.Resize(256, bicubic), v2.CenterCrop(224)], False)
        with torch.no_grad():
            hits = [average.module(x.cuda()).argmax(1).cpu() == y for x, y in validation]
    return torch.cat(hits).float().mean().item()


def accuracy(folder: Path, source: str) -> None:
    photos = folder / "photos"
    write_fashion_folders(photos, 5000, 10_000)
    changes = {
        "model.from": source,
        "data.path": str(photos),
        "train.epochs": EPOCHS,
        "train.validate_every": f"{EPOCHS} epochs",
    }
    ours = [train(folder, CONFIG, changes | {"train.seed": seed})["val_accuracy"] for seed in SEEDS]
    print("ours:", *(f"{value:.4f}" for value in ours), flush=True)
    with ProcessPoolExecutor(len(SEEDS), get_context("spawn")) as pool:
        theirs = [pool.submit(accuracy_in_pytorch, photos, source, seed) for seed in SEEDS]
        print("PyTorch:", *(f"{value.result():.4f}" for value in theirs))


def speed(folder: Path, source: str) -> None:
    write_photos(folder / "photos")
    steps = {"train.max_steps": 150, "train.epochs": 100, "train.batch_size": 256}
    files = {"format": "images", "path": f"{folder}/photos", "stream": True, "val_fraction": 0}
    cropped = {"data": files | {"augment": {"resized_crop": True, "flip": True}}}
    full = {f"data.{key}": value for key, value in files.items()} | {
        "model.from": source,
        "train.monitor": "val_loss",
    }
    bench = "configs/bench/efficientnet_b0.yaml"
    runs: dict[str, tuple[str, dict[str, Any]]] = {
        "from data on the GPU": (bench, {}),
        "from JPEG files, with crop and flip": (bench, cropped),
        "the same with the bicubic filter": (bench, cropped | {"data.interpolation": "bicubic"}),
        "the full recipe": (CONFIG, full),
    }
    for name, (config, changes) in runs.items():
        print(f"{name}: {train(folder, config, changes | steps)['samples_per_s']:.0f} images/s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed"])
    parser.add_argument(
        "--source", default="hf:timm/efficientnet_b0.ra_in1k", help="or a folder with its files"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (accuracy if arguments.what == "accuracy" else speed)(Path(scratch), arguments.source)
