"""The memory that a model of 100 million parameters takes, on the host and on a GPU."""

import contextlib
import re
import time
from pathlib import Path

import pytest
from conftest import tiny
from running import children_of

PARAMETERS = 10_000**2


def config_for(width, **model):
    """The head is small, and the one layer before it has width² weights."""
    return tiny(
        model={"layers": [{"linear": width}, "relu", {"linear": "auto"}]} | model,
        data={"shape": [width], "samples": 40},
        train={"epochs": 3, "batch_size": 8, "validate_every": "2 steps", "monitor": "val_accuracy"},
        optimizer={"name": "adamw", "lr": 1e-5},
        output={"checkpoint_every": "3 steps"},
    )


def peak_host_bytes(work, *arguments):
    """Runs gputrain, and returns the sum of the largest resident size that each of its processes had."""
    process = work.start(*arguments)
    peaks = {}
    while process.poll() is None:
        for pid in (process.pid, *children_of(process.pid)):
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{pid}/status").read_text()
                if "gputrain-probe" not in status:
                    sizes = re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", status)
                    peaks[pid] = max([peaks.get(pid, 0), *map(int, sizes)])
        time.sleep(0.005)
    assert process.returncode == 0, process.stderr.read()
    return 1024 * sum(peaks.values())


@pytest.mark.parametrize("ranks", [1, 2])
def test_training_saving_and_resuming_take_at_most_18_host_bytes_a_parameter(work, gpu, ranks):
    def peaks(width):
        flags = ["--config", work.config(config_for(width)), "--output", width, "--gpus", gpu["uuid"]]
        flags += ["--set", f"devices.ranks_per_gpu={ranks}"]
        return peak_host_bytes(work, *flags), peak_host_bytes(
            work, *flags, "--resume", "--set", "train.epochs=5"
        )

    per_parameter = [
        (large - small) / PARAMETERS for small, large in zip(peaks(64), peaks(10_000), strict=True)
    ]
    print("host bytes a parameter, in training and after a resume:", per_parameter)
    assert 4 < min(per_parameter) <= max(per_parameter) <= 18


@pytest.mark.whole_gpu
@pytest.mark.parametrize(("precision", "least", "most"), [("bf16", 1.5, 4), ("fp32", 3.5, 4.2)])
def test_a_frozen_weight_has_one_copy_on_the_gpu(work, gpu, precision, least, most):
    def peak_mib(width):
        flags = ["--gpus", gpu["uuid"], "--set", f"train.precision={precision}"]
        return work.train(config_for(width, freeze=["0"]), *flags).json["peak_device_mib"]

    per_parameter = (peak_mib(10_000) - peak_mib(64)) * 2**20 / PARAMETERS
    print(f"device bytes a frozen parameter in {precision}:", per_parameter)
    assert least < per_parameter <= most
