"""Folders of pictures, and a way to see exactly what the loader makes of them."""

import numpy as np
import pytest

Image = pytest.importorskip("PIL.Image", reason="needs Pillow")


def photo(seed, width=64, height=48):
    """Smooth shapes with some grain, different in every corner."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (4, 5, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC))
    return Image.fromarray((smooth + random.normal(0, 6, smooth.shape)).clip(0, 255).astype(np.uint8))


def fill(folder, classes=("cat", "dog"), count=12, first=0, **size):
    """Each class is darker in another colour. With the same `first` seed, two folders hold copies."""
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = np.array(photo(first + 1000 * label + number, **size))
            pixels[..., label % 3] //= 4
            Image.fromarray(pixels).save(folder / name / f"{number}.{'png' if number % 4 == 0 else 'jpg'}")
    return folder


def centre_crop(image, size, fraction=0.875, resample=Image.BILINEAR):
    """As torchvision's Resize and CenterCrop do it."""
    shorter = round(size / fraction)
    width, height = (shorter * side // min(image.size) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = image.resize((width, height), resample)
    return np.asarray(resized.crop((left, top, left + size, top + size)))


def config_for(path, size=16, **data):
    return {
        "model": {
            "layers": [{"conv": {"channels": 4, "kernel": 3}}, "relu", "global_avg_pool", {"linear": "auto"}]
        },
        "data": {"format": "images", "path": str(path), "size": size} | data,
        "train": {"epochs": 3, "batch_size": 6, "deterministic": True},
        "optimizer": {"lr": 0.05},
    }
