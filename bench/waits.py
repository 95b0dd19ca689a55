#!/usr/bin/env python3
"""Times commands other than training on the CPU, each beside the plain way to do the same in Python.

usage: waits.py [JOB...] [--scale X] [--program GPUTRAIN]

gputrain's time is that of the whole command. The peer's leaves out starting Python and importing its
libraries.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch
from PIL import Image
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[1]
LINEAR = ["flatten", {"linear": "auto"}]
DRAW = np.random.default_rng(0)
# The arguments for gputrain, and the peer.
Job = tuple[list[str], Callable[[], object]]


def configure(layers: list[Any], data: dict[str, Any], **train: Any) -> list[str]:
    config = {"model": {"layers": layers}, "data": data, "train": {"max_steps": 1} | train}
    Path("run.yaml").write_text(json.dumps(config))
    return ["--config", "run.yaml", "--output", "run"]


def wide_outputs(train: Callable[[list[str]], object], rows: int, has_labels: bool) -> Job:
    np.save("new.npy", DRAW.normal(size=(rows, 32)).astype(np.float32))
    np.save("x.npy", DRAW.normal(size=(4000, 32)).astype(np.float32))
    np.save(
        "y.npy",
        np.eye(2000, dtype=np.float32)[np.arange(4000) % 2000] if has_labels else np.arange(4000) % 2000,
    )
    data = {"format": "npy", "train": {"inputs": "x.npy", "targets": "y.npy"}, "val_fraction": 0}
    train(configure(LINEAR, data, loss="bce" if has_labels else "cross_entropy"))

    def peer() -> None:
        bias, weight = (tensor for _, tensor in sorted(load_file("run/model.safetensors").items()))
        batches = (batch @ weight.T + bias for batch in torch.from_numpy(np.load("new.npy")).split(1024))
        if has_labels:
            return np.save("peer.npy", torch.cat([logits.sigmoid() for logits in batches]).numpy())
        best = [logits.softmax(1).max(1) for logits in batches]
        columns = {"class": [one.indices for one in best], "probability": [one.values for one in best]}
        pandas.DataFrame({name: torch.cat(parts) for name, parts in columns.items()}).to_csv("peer.csv")

    return ["predict", "run", "new.npy", "--output", "ours.npy" if has_labels else "ours.csv"], peer


def masks(train: Callable[[list[str]], object], count: int) -> Job:
    for folder in "pictures", "masks", "peer":
        Path(folder).mkdir()
    for index in range(count):
        picture = Image.fromarray(DRAW.integers(0, 256, (6, 8, 3), np.uint8)).resize((640, 480))
        picture.save(f"pictures/{index}.jpg")
        Image.fromarray(np.array(picture)[..., 0] // 86).save(f"masks/{index}.png")
    data = {"format": "images", "path": "pictures", "masks": "masks", "size": 128, "val_fraction": 0}
    train(configure([{"conv": {"channels": 3, "kernel": 3, "padding": 1}}], data, batch_size=2))

    def peer() -> None:
        bias, weight = (tensor for _, tensor in sorted(load_file("run/model.safetensors").items()))
        for file in Path("pictures").iterdir():
            pixels = np.array(Image.open(file).resize((128, 128), Image.Resampling.BILINEAR))
            logits = torch.conv2d(
                torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255, weight, bias, padding=1
            )
            classes = torch.nn.functional.interpolate(logits, (480, 640), mode="bilinear")[0].max(0).indices
            Image.fromarray(classes.byte().numpy()).save(f"peer/{file.stem}.png")

    return ["predict", "run", "pictures", "--output", "ours/"], peer


def timestamps(_train: Callable[[list[str]], object], rows: int) -> Job:
    times = pandas.to_datetime(DRAW.integers(10**9, 17 * 10**8, rows), unit="s")
    pandas.DataFrame({"time": times, "x": DRAW.normal(size=rows), "y": DRAW.integers(0, 2, rows)}).to_csv(
        "t.csv", index=False
    )
    arguments = configure(LINEAR, {"format": "csv", "train": "t.csv", "target": "y"})
    return arguments, lambda: pandas.read_csv("t.csv", parse_dates=["time"])


JOBS: dict[str, tuple[Callable[..., Job], int]] = {
    "classes": (lambda train, rows: wide_outputs(train, rows, False), 50_000),
    "labels": (lambda train, rows: wide_outputs(train, rows, True), 50_000),
    "masks": (masks, 500),
    "timestamps": (timestamps, 300_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join(JOBS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of samples")
    parser.add_argument("--program", type=lambda path: Path(path).resolve(), default=ROOT / "build/gputrain")
    options = parser.parse_args()

    def gputrain(arguments: list[str]) -> int:
        """Returns the most memory that one of its processes took, in MiB."""
        # GNU time starts it, since a child of this process would be charged for the memory of its parent.
        command = ["/usr/bin/time", "--format=%M", options.program, *arguments, "--cpu", "1"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            raise SystemExit(result.stderr)
        return int(result.stderr.split()[-1]) // 1024

    for name in options.jobs or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            prepare, count = JOBS[name]
            arguments, peer = prepare(gputrain, count := round(count * options.scale))
            start = time.perf_counter()
            memory = gputrain(arguments)
            middle = time.perf_counter()
            peer()
            end = time.perf_counter()
            print(f"{name}, {count:,}: {middle - start:.2f} s, {memory} MiB; the peer {end - middle:.2f} s")


if __name__ == "__main__":
    main()
