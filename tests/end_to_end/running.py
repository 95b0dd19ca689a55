"""Runs that a test interferes with while they train."""

import contextlib
import json
import os
import re
import signal
import time
from pathlib import Path

import numpy as np
from conftest import Result, load_file, tiny

PLAIN = [{"conv": {"channels": 4, "kernel": 3}}, "gelu", {"dropout": 0.2}, "flatten", {"linear": "auto"}]
NORMED = [{"conv": {"channels": 4, "kernel": 3, "bias": False}}, "batch_norm", "relu", *PLAIN[2:]]
STEPS = 600


def experiment(layers=NORMED, **train):
    """This run logs so much that it cannot finish while nobody reads its stderr, even on a fast machine."""
    defaults = {"epochs": 1000, "max_steps": STEPS, "validate_every": "1 step", "deterministic": True}
    return tiny(
        model={"layers": layers},
        data={"shape": [2, 5, 5], "samples": 150, "augment": {"flip": True, "pad_crop": 1, "cutout": 2}},
        train=defaults | train,
        schedule={"name": "cosine", "warmup_steps": 10},
        output={"log_every": 7},
    )


def endless(**train):
    return tiny(train={"epochs": 10**8, "validate_every": "20 steps"} | train)


def wait_until(condition, seconds=60, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def state_of(pid):
    """The kernel's letter for a process or a thread. One that is gone counts as a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def is_running(pid):
    return state_of(pid) != "Z"


def children_of(pid):
    try:
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return [int(child) for file in lists for child in file.read_text().split()]
    except OSError:
        return []


def name_of(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text()
    except OSError:
        return ""


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def thread_states(pid):
    return {state_of(thread) for thread in os.listdir(f"/proc/{pid}/task")}


def has_pending(pid, number):
    mask = re.search(r"ShdPnd:\s+(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return bool(int(mask, 16) >> (number - 1) & 1)


def wait_until_handled(pid, number):
    """Waits until an idle process has taken a signal that was sent to it, and has gone back to sleep."""
    wait_until(lambda: not has_pending(pid, number) and thread_states(pid) == {"S"})


def wait_until_gone(pids):
    wait_until(lambda: not any(map(is_running, pids)))


def suspend(pids):
    """While one thread waits for the disk, the others may go on for seconds after a SIGSTOP."""
    send(pids, signal.SIGSTOP)
    wait_until(lambda: all(thread_states(pid) <= {"T", "Z"} for pid in pids))


def peak_kib(pids):
    """Returns the sum of the processes' highest resident memory."""
    return sum(int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) for pid in pids)


def checkpoint_steps(folder):
    return sorted(int(re.search(r"\d+", file.name)[0]) for file in folder.glob("checkpoints/*.safetensors"))


def load_checkpoint(folder):
    return load_file(folder / f"checkpoints/step-{checkpoint_steps(folder)[-1]}.safetensors")


class Live:
    """A run in the background. Its stderr is a small pipe, so it cannot get far ahead of `until`."""

    def __init__(self, work, config, *flags, folder="run", **options):
        self.folder = work.path / folder
        self.arguments = ["--config", work.config(config), "--output", folder, "--json"]
        self.launcher = work.start(*self.arguments, *flags, **{"pipesize": 4096} | options)
        self.pid = self.launcher.pid
        self.err = ""

    def until(self, pattern="val_loss"):
        line = ""
        while not re.search(pattern, line):
            line = self.launcher.stderr.readline()
            assert line, self.err
            self.err += line
        return self

    @property
    def workers(self):
        """Leaves out LeakSanitizer's child of an ending process, which would hang if that were killed."""
        return [pid for pid in children_of(self.pid) if name_of(pid).startswith("gputrain-")]

    def end(self, code):
        self.err += self.launcher.stderr.read()
        out = self.launcher.communicate(timeout=120)[0]
        assert self.launcher.returncode == code, self.err
        return Result(code, out, self.err, self.folder)

    def kill(self):
        """Ends the launcher and its workers at once, as a power cut does."""
        processes = [self.pid, *self.workers]
        send(processes, signal.SIGKILL)
        wait_until_gone(processes)

    def stop(self, number=signal.SIGTERM):
        self.launcher.send_signal(number)
        return self.end(75)


def resume(work, *flags, code=0, folder="run"):
    arguments = ["--config", "run.yaml", "--output", folder, "--json", "--resume", *flags]
    return work.command(*arguments, code=code, folder=folder)


def as_if_killed_after(folder, step):
    for path in (folder / "summary.json", folder / "model.safetensors"):
        path.unlink()
    for later in checkpoint_steps(folder):
        if later > step:
            (folder / f"checkpoints/step-{later}.safetensors").unlink()


def record_of(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if not key.endswith("_per_s")} for line in lines]


def assert_identical(folder, unbroken):
    for name in ("model.safetensors", "best.safetensors"):
        assert (folder / name).read_bytes() == (unbroken / name).read_bytes(), name
    assert record_of(folder) == record_of(unbroken)


def assert_same_weights(first, second):
    assert first.keys() == second.keys()
    assert all(np.array_equal(first[name], second[name]) for name in first)
