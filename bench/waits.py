#!/usr/bin/env python3
"""Times whole commands, and the C++ Rank and Predictor, beside the plain way to do the same in Python.

Each runs at a small and a large size, with its files in the page cache and a warm tuning cache. gputrain's
time is that of the whole command. The peer's leaves out starting Python, its libraries and the GPU.
"""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import wait_samples
import wait_text
from compare import print_row
from wait_timing import Bench, Timing

KINDS = dict.fromkeys(wait_samples.KINDS, wait_samples.timings) | {"text": wait_text.timings}


def cells_of(timing: Timing) -> list[str]:
    return [timing.size, f"{timing.ours:.2f}", "" if timing.peer is None else f"{timing.peer:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=", ".join(KINDS))
    parser.add_argument("--gpu", help="a UUID; without it, the CPU computes")
    parser.add_argument("--only", nargs="+", help="time only the jobs whose names start with one of these")
    parser.add_argument("--runs", type=int, default=3, help="each side's time is the least of this many")
    parser.add_argument("--jobs", type=Path, help="keep the language models in this folder, and reuse them")
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = options.gpu or ""
    bench = Bench(options.gpu, options.runs, options.only, options.jobs and options.jobs.resolve())
    sizes = ["gputrain s", "Peer s"]
    print_row(["Job", "Small", *sizes, "Large", *sizes, "Our speed on the difference", "MiB"], is_header=True)
    for kind in options.kinds or KINDS:
        by_job: dict[str, list[Timing]] = defaultdict(list)
        for is_large in False, True:
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                for timing in KINDS[kind](bench, kind, is_large):
                    by_job[timing.job].append(timing)
                    print(f"{kind}: {timing}", file=sys.stderr)
        for job, (small, large) in by_job.items():
            speed = ""
            if small.peer is not None and large.peer is not None and large.ours > small.ours:
                speed = f"{(large.peer - small.peer) / (large.ours - small.ours):.2f}×"
            print_row([f"{kind}: {job}", *cells_of(small), *cells_of(large), speed, str(large.mib)])


if __name__ == "__main__":
    main()
