#!/usr/bin/env python3
"""Measure the memory and the speed of models that no one card holds, with random weights.

Several ranks are emulated on one GPU. Each row is printed as soon as it is measured.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import chat_jobs
from compare import GPUTRAIN, Figures, figures_from

SHAPES = {"8B": (36, 4096, 12288, 32), "32B": (64, 5120, 25600, 64)}
ADAPTER = "model.lora.rank=16"
# The model, the ranks, the GiB of each, and further keys.
MEMORY_JOBS = [
    ("8B", 1, 8, [ADAPTER]),
    ("8B", 4, 48, ["train.offload=false"]),
    ("8B", 4, 24, []),
    ("32B", 4, 24, [ADAPTER, "train.offload=false"]),
    ("32B", 1, 24, [ADAPTER]),
]


def write_config(size: str, folder: Path) -> Path:
    """The model has the shape of Qwen3 of that size."""
    keys = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
    options = dict(zip(keys, SHAPES[size], strict=True))
    options |= {"num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936, "tie_word_embeddings": False}
    config = {
        "model": {"name": "qwen3", "options": options},
        "data": {"format": "synthetic", "context": 2048, "samples": 256, "val_fraction": 0},
        "output": {"save": False},
    }
    file = folder / f"{size}.yaml"
    file.write_text(json.dumps(config))
    return file


def flags_for(config: Path, gpu: str, changes: list[str]) -> list[str]:
    return ["--config", str(config), "--gpus", gpu, "--json", *(f"--set={change}" for change in changes)]


def train(config: Path, gpu: str, steps: int, changes: list[str]) -> Figures:
    flags = flags_for(config, gpu, [*changes, f"train.max_steps={steps}"])
    return figures_from([GPUTRAIN, *flags, "--output", str(config.parent / "run"), "--overwrite"])


def emulate(config: Path, gpu: str, ranks: int, gb_per_s: int, changes: list[str]) -> Figures:
    flags = [*flags_for(config, gpu, changes), "--emulate", str(ranks), "--link", str(gb_per_s)]
    row: Figures = figures_from([GPUTRAIN, "bench", "--scaling", *flags])["scaling"][-1]
    return row


def memory(gpu: str, folder: Path) -> Iterator[str]:
    """The ranks share the default batch of 8."""
    for size, ranks, gib, keys in MEMORY_JOBS:
        config = write_config(size, folder)
        changes = [*keys, f"devices.memory_limit={gib}GiB", f"train.batch_size={8 // ranks}"]
        figures = train(config, gpu, 2, changes) if ranks == 1 else emulate(config, gpu, ranks, 300, changes)
        job = f"{'An adapter on' if ADAPTER in keys else 'All of'} {size}"
        yield f"{job}, {ranks} × {gib} GiB: {figures['peak_device_mib']} MiB {figures.get('settings', '')}"


def offloading(gpu: str, folder: Path) -> Iterator[str]:
    changes = [ADAPTER, "train.recompute=true", "train.accumulate=1"]
    config = write_config("8B", folder)
    plain, offloaded = (
        train(config, gpu, 4, [*changes, f"train.offload={x}"])["step_ms"] for x in (False, True)
    )
    yield f"An adapter on 8B: {offloaded:.0f} ms offloaded, {plain:.0f} ms without, {plain / offloaded:.1%}"


def describe(job: str, row: Figures) -> str:
    times = f"{row['step_ms']:.1f} ms, of which {row['exposed_ms']:.1f} exposed"
    return f"{job}, emulated: {times}, efficiency {row['efficiency']:.1%}, with {row['settings']}"


def sharding(gpu: str, folder: Path) -> Iterator[str]:
    """The limit spares the time of fewer ranks, which do not fit in it."""
    changes = [
        "train.batch_size=4",
        "train.accumulate=1",
        "train.shard_weights=true",
        "train.recompute=false",
    ]
    changes += ["train.offload=false", "devices.memory_limit=68GiB"]
    yield describe(
        "All of 8B on 8 ranks at 300 GB/s", emulate(write_config("8B", folder), gpu, 8, 300, changes)
    )


def slow_links(gpu: str, folder: Path) -> Iterator[str]:
    chat_jobs.write_job(chat_jobs.JOBS["chat_06b_full"], folder / "chat")
    for gb_per_s in 20, 10:
        row = emulate(folder / "chat/run.yaml", gpu, 4, gb_per_s, [])
        yield describe(f"chat_06b_full on 4 ranks at {gb_per_s} GB/s", row)


PARTS = {part.__name__: part for part in (slow_links, sharding, offloading, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--gpu", required=True, help="a number or a UUID")
    options = parser.parse_args()
    for name in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for line in PARTS[name](options.gpu, Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
