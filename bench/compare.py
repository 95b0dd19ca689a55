#!/usr/bin/env python3
"""Time gputrain and PyTorch on the same GPU, one after the other, and print the comparison."""

import argparse
import functools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import layer_lists

ROOT = Path(__file__).resolve().parents[1]
GPUTRAIN = str(ROOT / "build/gputrain")
VISION = ["mlp", "lenet", "resnet9", "resnet18", "resnet50", "efficientnet_b0", "convnext_tiny", "vit_b16"]
LANGUAGE = ["gpt2", "smollm2_135m", "llama_1b", "llama_1b_fp8"]
# For each workload, the torch_ script that times it in PyTorch.
PEERS = dict.fromkeys(VISION, "peer") | {"unet": "unet"} | dict.fromkeys(LANGUAGE, "language")
PEERS |= {"llama_1b_lora": "lora"} | dict.fromkeys(layer_lists.WORKLOADS, "lists")
CHATS = ["chat_06b_full", "chat_1b5_lora", "chat_8b_lora", "chat_1b_long"]
UNET_DATA = layer_lists.Workload([], (3, 256, 256), classes=2, batch=32, label_per_pixel=True)

Figures = dict[str, Any]


def run(command: list[str], **environment: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result


def figures_from(command: list[str], **environment: str) -> Figures:
    printed = run(command, **environment).stdout
    return json.loads(printed[printed.index("{") :])  # Liger prints a line of its own first.


def script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(ROOT / f"bench/{name}.py"), *map(str, arguments)]


def config_of(workload: str, scratch: str = "") -> list[str]:
    """A workload that reads files gets them written to `scratch`."""
    file, changes = ROOT / f"configs/bench/{workload}.yaml", []
    if workload in layer_lists.WORKLOADS:
        file = layer_lists.write_run(layer_lists.WORKLOADS[workload], Path(scratch))
    elif workload == "unet":
        file, changes = layer_lists.write_run(UNET_DATA, Path(scratch)), ["--set", "model=unet"]
    return [GPUTRAIN, "--config", str(file), "--json", *changes]


def time_ours(workload: str, uuid: str) -> Figures:
    """The first run starts with an empty tuning cache, and the second reuses it."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [*config_of(workload, scratch), "--gpus", uuid, "--output", f"{scratch}/run", "--overwrite"]
        runs = [figures_from(command, XDG_CACHE_HOME=scratch) for _ in range(2)]
    return {
        "step_ms": statistics.mean(run["step_ms"] for run in runs),
        "cold_s": runs[0]["first_step_s"],
        "warm_s": runs[1]["first_step_s"],
        "card_gib": max(run["peak_device_mib"] or 0 for run in runs) / 1024,
    }


@functools.cache
def time_peer(workload: str, mode: str, uuid: str) -> Figures:
    return figures_from(script(f"torch_{PEERS[workload]}", workload, mode), CUDA_VISIBLE_DEVICES=uuid)


def time_our_chat(folder: Path, precision: str, uuid: str) -> Figures:
    """Counts the conversations' own tokens, as the peers do, and not the positions of the packed samples."""
    command = [GPUTRAIN, "--config", str(folder / "run.yaml"), "--json", "--gpus", uuid, "--overwrite"]
    command += ["--output", str(folder / "run"), "--set", "output.save=false"]
    result = run([*command, "--set", f"train.precision={precision}"])
    figures = json.loads(result.stdout)
    samples = int(re.findall(r"examples into (\d+) samples", result.stderr)[0])
    tokens = json.loads((folder / "job.json").read_text())["tokens"]
    return {
        "tokens_per_s": figures["samples_per_s"] * tokens / samples,
        "card_gib": figures["peak_device_mib"] / 1024,
    }


def print_row(cells: list[str], is_header: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + (f"\n{'| --- ' * len(cells)}|" if is_header else ""), flush=True)


def compare_chats(jobs: list[str], kept_in: Path | None, uuid: str) -> dict[str, float]:
    peers = ["torch_chat", "transformers_chat"]
    header = ["Job", "gputrain tokens/s", *(f"`{peer}` (our speed)" for peer in peers)]
    print_row([*header, "In fp8 (over `torch_chat`)", "GiB in bf16, fp8 and `torch_chat`"], is_header=True)
    speedups: dict[str, float] = {}
    for job in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (kept_in or Path(scratch)) / job
            if not (folder / "job.json").exists():
                run(script("chat_jobs", job, folder), CUDA_VISIBLE_DEVICES=uuid)
            ours = [time_our_chat(folder, precision, uuid) for precision in ("bf16", "fp8")]
            theirs = [figures_from(script(peer, folder), CUDA_VISIBLE_DEVICES=uuid) for peer in peers]
        bf16, fp8, *of_peers = (side["tokens_per_s"] for side in ours + theirs)
        speedups |= {job: bf16 / of_peers[0], f"{job}_fp8": fp8 / of_peers[0]}
        cells = [job, f"{bf16:,.0f}", *(f"{speed:,} ({bf16 / speed:.2f}×)" for speed in of_peers)]
        memory = ", ".join(f"{side['card_gib']:.1f}" for side in [*ours, theirs[0]])
        print_row([*cells, f"{fp8:,.0f} ({fp8 / of_peers[0]:.2f}×)", memory])
    return speedups


def compare_steps(workloads: list[str], modes: list[str], uuid: str) -> dict[str, float]:
    header = ["Workload", "gputrain ms", *(f"`{mode}` ms (our speed)" for mode in modes)]
    print_row([*header, f"GiB, ours and `{modes[-1]}`", "First step s, cold and warm"], is_header=True)
    speedups: dict[str, float] = {}
    for workload in workloads:
        ours = time_ours(workload, uuid)
        # The peer of a workload in fp8 runs in bf16.
        peers = [time_peer(workload.removesuffix("_fp8"), mode, uuid) for mode in modes]
        speedups[workload] = peers[-1]["step_ms"] / ours["step_ms"]
        cells = [workload, f"{ours['step_ms']:.4g}"]
        cells += [f"{peer['step_ms']:.4g} ({peer['step_ms'] / ours['step_ms']:.2f}×)" for peer in peers]
        memory = f"{ours['card_gib']:.2f}, {peers[-1]['card_gib']:.2f}"
        print_row([*cells, memory, f"{ours['cold_s']:.1f}, {ours['warm_s']:.1f}"])
    return speedups


def plot(speedups: dict[str, float], title: str) -> str:
    left, width, row = 145, 420, 28
    scale = width / max(1, *speedups.values())
    bottom = 36 + row * len(speedups)
    parts = [f'<rect width="100%" height="100%" fill="white"/><text x="10" y="20">{title}</text>']
    for i, (workload, speedup) in enumerate(speedups.items()):
        y, length = 36 + i * row, speedup * scale
        parts += [
            f'<text x="{left - 8}" y="{y + 15}" text-anchor="end">{workload}</text>',
            f'<rect x="{left}" y="{y}" width="{length:.0f}" height="20" fill="#3b7dbd"/>',
            f'<text x="{left + length + 6:.0f}" y="{y + 15}">{speedup:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{left + scale:.0f} 30V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + scale:.0f}" y="{bottom + 14}" text-anchor="middle">PyTorch</text>',
    ]
    size = f'width="{left + width + 60}" height="{bottom + 24}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=[*PEERS, *CHATS], choices=[*PEERS, *CHATS])
    parser.add_argument(
        "--modes", nargs="+", default=["compile"], choices=["eager", "graph", "compile", "autotune"]
    )
    parser.add_argument("--gpu", default="auto", help="a selector, as for gputrain --gpus")
    parser.add_argument("--plot", type=Path, help="write an SVG of the speed over the last mode's")
    parser.add_argument("--jobs", type=Path, help="keep the chat jobs' 23 GB in this folder, and reuse them")
    args = parser.parse_args()
    gpu = figures_from([*config_of("mlp"), "--gpus", args.gpu, "--dry-run"])["ranks"][0]
    print(gpu["name"], end="\n\n")
    speedups: dict[str, float] = {}
    if workloads := [name for name in args.workloads if name in PEERS]:
        speedups |= compare_steps(workloads, args.modes, gpu["uuid"])
        print()
    if jobs := [name for name in args.workloads if name in CHATS]:
        speedups |= compare_chats(jobs, args.jobs, gpu["uuid"])
    if args.plot:
        args.plot.write_text(plot(speedups, f"Training speed over PyTorch ({args.modes[-1]}), {gpu['name']}"))


if __name__ == "__main__":
    main()
