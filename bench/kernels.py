#!/usr/bin/env python3
"""Show where one steady training step of a config spends its time on the GPU."""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

BUILD = Path(__file__).resolve().parents[1] / "build"


class Span(NamedTuple):
    start_us: float
    end_us: float
    name: str


def read_spans(file: Path) -> list[Span]:
    rows = (line.split("\t") for line in file.read_text().split("\n")[:-1])
    return sorted(Span(int(start) / 1e3, int(end) / 1e3, name) for start, end, name in rows)


def trace(config: str, flags: list[str]) -> list[Span]:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "kernels.tsv")
        library = BUILD / "libgputrain-kernel-trace.so"
        environment = os.environ | {"CUDA_INJECTION64_PATH": str(library), "GPUTRAIN_TRACE": str(file)}
        command = [str(BUILD / "gputrain"), "--config", config, "--output", f"{scratch}/run", *flags]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return read_spans(file)


def middle_step(kernels: list[Span]) -> list[Span]:
    marks = [i for i, kernel in enumerate(kernels) if re.search("load_batch|begin_update", kernel.name)]
    starts = [i for previous, i in pairwise(marks) if "begin_update" in kernels[previous].name]
    steps = [kernels[start:end] for start, end in pairwise(starts)]
    # A step that follows a validation includes its kernels, so it is longer than most.
    usual_length = statistics.mode(map(len, steps))
    steps = [step for step in steps if len(step) == usual_length]
    step = steps[len(steps) // 2]
    mangled = "\n".join(kernel.name for kernel in step)
    names = subprocess.run(
        ["c++filt", "-p"], input=mangled, capture_output=True, text=True, check=True
    ).stdout
    short = (
        name.replace("gputrain::nn::cuda::", "").replace("(anonymous namespace)::", "")
        for name in names.splitlines()
    )
    return [kernel._replace(name=name[:90]) for kernel, name in zip(step, short, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to gputrain.")
    parser.add_argument("config")
    parser.add_argument("--timeline", action="store_true", help="list each kernel, in order")
    args, flags = parser.parse_known_args()
    step = middle_step(trace(args.config, flags))

    if args.timeline:
        for start, end, name in step:
            print(f"{start - step[0].start_us:9.1f} {end - start:8.1f}  {name}")
    else:
        nanoseconds: Counter[str] = Counter()
        for start, end, name in step:
            nanoseconds[name] += round(1e3 * (end - start))
        launches = Counter(kernel.name for kernel in step)
        for name, total in nanoseconds.most_common():
            print(f"{total / 1e3:9.1f} us {launches[name]:4}x  {name}")
    busy = sum(end - start for start, end, _ in step)
    span = max(kernel.end_us for kernel in step) - step[0].start_us
    print(f"{len(step)} kernels take {busy:.1f} us between them, and {span:.1f} us from first to last")


if __name__ == "__main__":
    main()
