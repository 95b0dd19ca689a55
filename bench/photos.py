"""Compares gputrain with PyTorch on image folders.

`loader` measures decoding speed, and `fine-tune` measures accuracy on a GPU.
"""

import argparse
import gzip
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision import datasets, io, models
from torchvision.transforms import v2

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
HAS_GPU = torch.cuda.is_available()
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def train(folder: Path, config: str, changes: dict[str, Any]) -> dict[str, Any]:
    command = [
        f"{ROOT}/build/gputrain",
        "--config",
        f"{ROOT}/{config}",
        "--output",
        f"{folder}/run",
        "--overwrite",
        "--json",
    ]
    command += ["--gpus", "cuda:0"]
    for key, value in changes.items():
        command += ["--set", f"{key}={json.dumps(value)}"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def write_photo(file: Path) -> int:
    """Writes noise with a photograph's spectrum, which compresses to about 110 kB, and returns its size."""
    random = np.random.default_rng(int(file.stem))
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(500), np.fft.fftfreq(375))) + 0.003
    grey, *tints = (
        np.fft.irfft2(np.fft.rfft2(random.normal(size=(375, 500))) / frequency**exponent)
        for exponent in (1, 1.3, 1.3, 1.3)
    )
    pixels = 120 + 45 * grey[..., None] / grey.std() + 20 * np.stack(tints, -1) / np.std(tints)
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, quality=89)
    return file.stat().st_size


def torch_loader_rate(folder: Path, load: Callable[[str], Any], last_steps: list[Any]) -> float:
    transform = v2.Compose([v2.RandomResizedCrop(224), *last_steps])
    images = datasets.ImageFolder(folder, transform, loader=load)
    sampler = torch.utils.data.RandomSampler(images, num_samples=256 * 9 * CORES)
    loader = torch.utils.data.DataLoader(images, 256, sampler=sampler, num_workers=CORES, pin_memory=HAS_GPU)
    # Timing starts once every worker has delivered a batch.
    times = [time.perf_counter() for _ in loader][CORES - 1 :]
    return 256 * (len(times) - 1) / (times[-1] - times[0])


def our_loader_rate(folder: Path, data: dict[str, Any]) -> float:
    config = folder / "loader.yaml"
    config.write_text(json.dumps({"model": "resnet50", "data": data}))
    return float(
        subprocess.run(
            [ROOT / "build/gputrain-loader-bench", config], stdout=subprocess.PIPE, check=True
        ).stdout
    )


def decode_with_torchvision(file: str) -> Any:
    return io.decode_jpeg(io.read_file(file), io.ImageReadMode.RGB)


def write_photos(folder: Path) -> None:
    with Pool() as pool:
        sizes = pool.map(write_photo, [folder / f"{i % 1000}/{i}.jpg" for i in range(4096)])
    print(f"{len(sizes)} pictures of 500x375 and {statistics.mean(sizes) / 1000:.0f} kB, {CORES} cores")


def loader(folder: Path) -> None:
    write_photos(folder / "photos")
    data = {
        "format": "images",
        "path": f"{folder}/photos",
        "stream": True,
        "val_fraction": 0,
        "normalize": "imagenet",
        "augment": {"resized_crop": True, "flip": True},
    }
    streamed = {"data": data, "train.epochs": 100}
    no_model = {"model": {"layers": [{"max_pool": 8}, "global_avg_pool", {"linear": "auto"}]}}
    resnet = "configs/bench/resnet50.yaml"
    to_floats = [
        v2.RandomHorizontalFlip(),
        v2.PILToTensor(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
    ]
    measurements: dict[str, Callable[[], float]] = {
        "our loader": lambda: our_loader_rate(folder, data),
        "DataLoader, Pillow, floats": lambda: torch_loader_rate(
            folder / "photos", datasets.folder.pil_loader, to_floats
        ),
        "DataLoader, decode_jpeg, bytes": lambda: torch_loader_rate(
            folder / "photos", decode_with_torchvision, []
        ),
    }
    for name, measure in measurements.items():
        print(f"{name}: {measure():.0f} images/s")
    trainings = {
        "our loader, onto the GPU": streamed | no_model,
        "resnet50, streamed": streamed,
        "resnet50, on the GPU": {},
    }
    for name, changes in trainings.items() if HAS_GPU else []:
        summary = train(folder, resnet, changes | {"train.max_steps": 200})
        print(f"{name}: {summary['samples_per_s']:.0f} images/s")


def write_fashion_folders(folder: Path, to_train: int, to_validate: int) -> None:
    for part, prefix, count in [("train", "train", to_train), ("val", "t10k", to_validate)]:
        images, labels = (
            gzip.decompress((ROOT / f"data/fashion-mnist/{prefix}-{name}-ubyte.gz").read_bytes())
            for name in ("images-idx3", "labels-idx1")
        )
        for i in range(count):
            file = folder / f"{part}/{labels[8 + i]}/{i}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.frombytes("L", (28, 28), images[16 + 784 * i :][:784]).save(file)


def torch_fine_tune(folder: Path, weights: Path, seed: int) -> float:
    """Runs the recipe of examples/photos.yaml in PyTorch, and returns the validation accuracy."""
    torch.manual_seed(seed)
    model = models.resnet18()
    model.load_state_dict(load_file(weights))
    model.fc = torch.nn.Linear(512, 10)
    model.cuda().train()
    for frozen in (model.conv1, model.bn1, model.layer1):
        frozen.requires_grad_(False).eval()

    def batches(part: str, crop: list[Any], training: bool) -> Any:
        transform = v2.Compose(
            [*crop, v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
        )
        images = datasets.ImageFolder(folder / part, transform)
        return torch.utils.data.DataLoader(
            images, 32, shuffle=training, drop_last=training, num_workers=8, persistent_workers=True
        )

    training = batches("train", [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()], True)
    body = [value for name, value in model.named_parameters() if not name.startswith("fc")]
    optimizer = torch.optim.AdamW(
        [{"params": body}, {"params": model.fc.parameters(), "lr": 0.003}], 0.0003, weight_decay=0
    )
    warm = len(training)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: (
            (step + 1) / warm if step < warm else (1 + math.cos(math.pi * (step - warm) / (9 * warm))) / 2
        ),
    )
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        for x, y in (batch for _ in range(10) for batch in training):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x.cuda()), y.cuda()).backward()
            optimizer.step()
            schedule.step()
        validation = batches("val", [v2.Resize(256), v2.CenterCrop(224)], False)
        return (
            torch.cat([model.eval()(x.cuda()).argmax(1).cpu() == y for x, y in validation])
            .float()
            .mean()
            .item()
        )


def fine_tune(folder: Path, weights: Path) -> None:
    write_fashion_folders(folder / "photos", 500, 2000)

    def ours(seed: int, changes: dict[str, Any]) -> float:
        common = {"data.path": f"{folder}/photos", "train.seed": seed, "train.validate_every": "10 epochs"}
        return train(folder, "examples/photos.yaml", common | changes)["val_accuracy"]

    runs: dict[str, Callable[[int], float]] = {
        "ours, fine-tuned": lambda seed: ours(seed, {"model.weights": str(weights.resolve())}),
        "ours, from scratch": lambda seed: ours(seed, {"model": "resnet18"}),
        "PyTorch, fine-tuned": lambda seed: torch_fine_tune(folder / "photos", weights, seed),
    }
    for name, run in runs.items():
        print(f"{name}:", *(f"{run(seed):.3f}" for seed in range(3)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["loader", "fine-tune"])
    parser.add_argument(
        "--weights", type=Path, default="resnet18.safetensors", help="the weights of timm/resnet18.a1_in1k"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        loader(Path(scratch)) if arguments.what == "loader" else fine_tune(Path(scratch), arguments.weights)
