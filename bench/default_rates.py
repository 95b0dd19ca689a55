#!/usr/bin/env python3
"""Compares a config that names only a published model and data with the same at five learning rates.

usage: default_rates.py JOB... [--program GPUTRAIN] [--source DIR] [-- FLAGS FOR GPUTRAIN]

The pictures are a part of Fashion-MNIST. The conversations ask what functions of Python's library do, and
the unrelated text is from Debian's fortunes-min. Each figure is that of the run's best weights.
"""

import argparse
import gzip
import importlib
import inspect
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_RATES = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3]


class Job(NamedTuple):
    model: str
    rates: list[float]
    has_adapter: bool = False


JOBS = {
    "smollm2": Job(CHAT_MODEL, [1e-5, 2e-5, 5e-5, 1e-4, 2e-4]),
    "smollm2_lora": Job(CHAT_MODEL, [5e-5, 1e-4, 2e-4, 5e-4, 1e-3], has_adapter=True),
    "vit": Job("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", VISION_RATES),
    "convnext": Job("timm/convnext_atto.d2_in1k", VISION_RATES),
    "resnet": Job("timm/resnet18.a1_in1k", [3e-5, 1e-4, 3e-4, 1e-3, 3e-3]),
}


def write_pictures(fashion: Path, folder: Path, count: int) -> None:
    """Writes `count` pictures to train on, and 2,000 others to validate on."""
    parts = [("images-idx3", 16), ("labels-idx1", 8)]
    pixels, labels = (
        np.frombuffer(gzip.decompress((fashion / f"t10k-{name}-ubyte.gz").read_bytes())[start:], np.uint8)
        for name, start in parts
    )
    for index in range(2000 + count):
        file = folder / ("val" if index < 2000 else "train") / str(labels[index]) / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.reshape(-1, 28, 28)[index]).save(file)


def write_conversations(folder: Path) -> None:
    """Writes 100 to train on and 50 to validate on. An answer is the first line of a function's docstring."""
    answers = {
        inspect.cleandoc(function.__doc__).splitlines()[0]: f"{module}.{name}"
        for module in ["os.path", "shutil", "inspect", "statistics", "heapq", "base64", "logging", "calendar"]
        for name, function in inspect.getmembers(importlib.import_module(module), inspect.isfunction)
        if function.__doc__ and not name.startswith("_")
    }
    for index, answer in enumerate(random.Random(0).sample(sorted(answers), 150)):
        with (folder / ("train.jsonl" if index < 100 else "val.jsonl")).open("a") as lines:
            turns = {"user": f"What does {answers[answer]} do?", "assistant": answer}
            messages = [{"role": role, "content": text} for role, text in turns.items()]
            print(json.dumps({"messages": messages}), file=lines)


def measure(name: str, options: argparse.Namespace, folder: Path) -> None:
    def gputrain(*arguments: object) -> Any:
        command = [options.program, *map(str, arguments), "--json", *options.flags]
        return json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)

    def unrelated(model: str) -> str:
        scores = gputrain("eval", model, "--data", "other.txt", "--set", "data.context=512")
        return f"{scores['perplexity']:.2f} on unrelated text"

    job = JOBS[name]
    source = str(options.source / job.model) if options.source else f"hf:{job.model}"
    is_chat = job.model == CHAT_MODEL
    data = {"format": "text", "train": "train.jsonl", "val": "val.jsonl"}
    config = {"model": {"from": source, "lora": job.has_adapter}}
    config |= {"data": dict(data if is_chat else {"format": "images", "path": "pictures"})}
    (folder / "run.yaml").write_text(json.dumps(config))
    if is_chat:
        print(f"{name} untrained: {unrelated(source)}", flush=True)
    # The loss on conversations falls and then only rises, so the later epochs would not change the figure.
    stop = ["--set", "train.patience=1"] if is_chat else []
    default = None
    for rate in ["null", *job.rates]:
        if rate == default:
            continue
        best = gputrain("--config", "run.yaml", "--output", "run", "--set", f"optimizer.lr={rate}", *stop)[
            "best"
        ]
        # The other rates get the default's batch, warm-up and clipping too.
        shutil.copy(folder / "run/config.yaml", folder / "run.yaml")
        default = default or float(re.findall(r"\blr: ([\d.e-]+)", (folder / "run.yaml").read_text())[0])
        figure = (
            f"perplexity {best['val_perplexity']:.2f}, and {unrelated('run')}"
            if is_chat
            else f"accuracy {100 * best['val_accuracy']:.1f}%"
        )
        print(f"{name} at {f'the default, {default}' if rate == 'null' else rate}: {figure}", flush=True)
        shutil.rmtree(folder / "run")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--program", type=lambda path: Path(path).resolve(), default=ROOT / "build/gputrain")
    parser.add_argument("--source", type=lambda path: Path(path).resolve(), help="has OWNER/NAME folders")
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--unrelated", type=Path, default=Path("/usr/share/games/fortunes/literature"))
    parser.add_argument("--pictures", type=int, default=1000, help="how many to train on")
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:own], argparse.Namespace(flags=sys.argv[own + 1 :]))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if any(JOBS[name].model == CHAT_MODEL for name in options.jobs):
            write_conversations(folder)
            (folder / "other.txt").write_text(options.unrelated.read_text()[:6000])
        if any(JOBS[name].model != CHAT_MODEL for name in options.jobs):
            write_pictures(options.fashion, folder / "pictures", options.pictures)
        for name in options.jobs:
            measure(name, options, folder)


if __name__ == "__main__":
    main()
