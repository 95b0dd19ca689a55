"""How waits.py times gputrain and a peer."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

BUILD = Path(os.environ.get("GPUTRAIN_BUILD", Path(__file__).resolve().parents[1] / "build")).resolve()
# Runs a command, and prints its seconds and its largest process's MiB. This small process starts it, since
# a child of a large one is charged for its parent's memory.
STARTER = """import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)
sys.exit(code)"""


class Timing(NamedTuple):
    job: str
    size: str
    ours: float
    peer: float | None
    mib: int


def write_config(name: str, config: dict[str, Any]) -> str:
    Path(name).write_text(json.dumps(config))
    return name


def write_to_disk(count: int) -> None:
    """Does the least that saving so many bytes needs."""
    block = memoryview(os.urandom(4 << 20))
    with open("plain", "wb", buffering=0) as file:
        for first in range(0, count, len(block)):
            file.write(block[: count - first])
        os.fsync(file.fileno())


@dataclass
class Bench:
    gpu: str | None
    runs: int
    only: list[str] | None
    kept_in: Path | None

    @property
    def device(self) -> str:
        return "cuda" if self.gpu else "cpu"

    def wants(self, job: str) -> bool:
        return self.only is None or job.startswith(tuple(self.only))

    def command(self, *arguments: object) -> list[object]:
        """Returns a command of gputrain's that computes."""
        return [BUILD / "gputrain", *arguments, *(["--gpus", self.gpu] if self.gpu else ["--cpu", 1])]

    def run(self, command: list[object]) -> tuple[float, int]:
        """The program for the C++ interface prints its own seconds."""
        result = subprocess.run(
            [sys.executable, "-S", "-c", STARTER, *map(str, command)], capture_output=True, text=True
        )
        if result.returncode != 0:
            sys.exit(f"{command} failed:\n{result.stderr}")
        *_, own, seconds, mib = ["", *result.stdout.split()]
        return float(own if command[0] == BUILD / "gputrain-host-bench" else seconds), int(mib)

    def time_ours(self, command: list[object], removing: str = "") -> tuple[float, int]:
        def once() -> tuple[float, int]:
            subprocess.run(["rm", "-rf", removing], check=True)
            return self.run(command)

        return min(once() for _ in range(self.runs))

    def time_peer(self, peer: Callable[[], object]) -> float:
        def once() -> float:
            Path("plain").unlink(missing_ok=True)
            start = time.perf_counter()
            with torch.autocast("cuda", torch.bfloat16, enabled=self.gpu is not None):
                peer()
            if self.gpu:
                torch.cuda.synchronize()
            return time.perf_counter() - start

        # A slow peer gains next to nothing from being warm.
        first = once()
        least = min([first, *(once() for _ in range(self.runs - 1 if first < 4 else 0))])
        torch.cuda.empty_cache()
        return least

    def compare(
        self,
        job: str,
        size: str,
        command: list[object],
        peer: Callable[[], object] | None,
        removing: str = "",
    ) -> Iterator[Timing]:
        """`removing` names what the command writes, and must not find when it runs again."""
        if self.wants(job):
            seconds, mib = self.time_ours(command, removing)
            yield Timing(job, size, seconds, self.time_peer(peer) if peer else None, mib)
