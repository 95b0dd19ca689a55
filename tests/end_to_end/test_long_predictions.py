"""`gputrain predict` writes its results as they come."""

import contextlib
import csv
import os
import signal
import time

import numpy as np
import pytest
from conftest import tiny
from running import peak_kib, wait_until

CLASSES = 1500


@pytest.fixture
def run(work):
    inputs = np.random.default_rng(0).normal(size=(CLASSES, 8)).astype(np.float32)
    data = {"format": "npy", "train": work.arrays("a", inputs, np.arange(CLASSES)), "val_fraction": 0}
    train = {"max_steps": 1, "loss": "cross_entropy"}
    return work.train(
        tiny(model={"layers": [{"linear": "auto"}]}, data=data | {"normalize": "none"}, train=train)
    )


def save_inputs(work, rows):
    inputs = np.random.default_rng(1).normal(size=(rows, 8)).astype(np.float32)
    np.save(work.path / "new.npy", inputs)
    return inputs


def test_the_batches_of_several_ranks_are_written_in_order(work, run, ranks):
    bias, weight = (tensor for _, tensor in sorted(run.weights.items()))
    scores = np.exp(save_inputs(work, 3500).astype(float) @ weight.T + bias)
    expected = scores / scores.sum(1, keepdims=True)
    predict = ["predict", run.folder, "new.npy", *ranks(3), "--set", "train.precision=fp32", "--output"]
    (work.path / "link.npy").symlink_to("behind.npy")
    for name in "p.npy", "link.npy":
        work.command(*predict, name)
        np.testing.assert_allclose(np.load(work.path / name), expected, rtol=1e-4)
    assert (work.path / "link.npy").is_symlink()

    printed = work.command(*predict, "p.csv", "--top", 2, "--json")
    best = -np.sort(-expected)[:, :2]
    ours = [[one["probability"] for one in entry["top"]] for entry in printed.json["predictions"]]
    np.testing.assert_allclose(ours, best, rtol=1e-4)
    rows = list(csv.DictReader((work.path / "p.csv").read_text().splitlines()))
    assert [int(row["input"]) for row in rows] == list(range(3500))
    np.testing.assert_allclose(
        expected[range(3500), [int(row["class"]) for row in rows]], best[:, 0], rtol=1e-4
    )


@pytest.mark.unsanitized
def test_the_memory_does_not_grow_with_the_predictions(work, run):
    def peak_mib(rows):
        save_inputs(work, rows)
        process = work.start("predict", run.folder, "new.npy", "--cpu", 2, "--output", "p.npy")
        peak = 0
        while process.poll() is None:
            with contextlib.suppress(OSError, TypeError):
                peak = peak_kib([process.pid])
            time.sleep(0.005)
        assert np.load(work.path / "p.npy", mmap_mode="r").shape == (rows, CLASSES)
        return peak / 1024

    # The larger file has 172 MiB.
    assert 0 < peak_mib(30_000) < peak_mib(6000) + 40


def test_a_failure_leaves_earlier_predictions_as_they_were(work, run):
    save_inputs(work, 3000)
    (work.path / "link.npy").symlink_to("p.npy")
    np.save(work.path / "p.npy", [1, 2, 3])
    limited = ["sh", "-c", 'ulimit -f 16000; exec "$@"', "sh"]
    for name in "p.npy", "link.npy":
        command = ["predict", run.folder, "new.npy", "--cpu", 1, "--output", name]
        assert "cannot write" in work.command(*command, prefix=limited, code=1).err
        assert np.load(work.path / "p.npy").tolist() == [1, 2, 3]
    assert not [name for name in os.listdir(work.path) if "partial" in name]


def test_a_signal_leaves_no_temporary_folder(work, run):
    save_inputs(work, 200_000)
    (work.path / "tmp").mkdir()
    command = ["predict", run.folder, "new.npy", "--cpu", 1, "--output", "out.csv"]
    process = work.start(*command, env={"TMPDIR": str(work.path / "tmp")})
    wait_until(lambda: list(work.path.glob("tmp/*/logs/*")))
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert not list((work.path / "tmp").iterdir())
    assert "$TMPDIR" in work.command(*command, env={"TMPDIR": "absent"}, code=1).err
