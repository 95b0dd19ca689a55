"""The number of ranks changes the speed, not the experiment."""

import re

import numpy as np
import pytest
from conftest import ROOT, relative_l2, tiny

PLAIN = [{"conv": {"channels": 8, "kernel": 3}}, "gelu", {"dropout": 0.2}, "flatten", {"linear": "auto"}]
NORMED = [{"conv": {"channels": 8, "kernel": 3, "bias": False}}, "batch_norm", "relu", *PLAIN[3:]]


def experiment(layers=PLAIN, **train):
    augment = {"flip": True, "pad_crop": 1, "cutout": 2}
    defaults = {"batch_size": 23, "class_weights": {0: 4, 2: 0.3}, "precision": "fp32"}
    return tiny(
        model={"layers": layers},
        data={"shape": [3, 6, 5], "samples": 130, "augment": augment},
        train=defaults | train,
        optimizer={"name": "sgd", "lr": 0.1, "momentum": 0.9, "clip_norm": 1.5},
        output={"log_every": 1},
    )


def assert_same_run(run, reference):
    assert run.metrics("loss") == pytest.approx(reference.metrics("loss"), rel=1e-5)
    assert run.metrics("val_loss") == pytest.approx(reference.metrics("val_loss"), rel=1e-5)
    assert run.metrics("val_samples") == reference.metrics("val_samples")
    for name, expected in reference.weights.items():
        assert relative_l2(run.weights[name], expected) < 1e-5, name


@pytest.mark.parametrize(("count", "accumulate"), [(1, 4), (2, 1), (3, 1), (2, 3), (3, 2)])
def test_ranks_and_passes_give_the_weights_of_one(work, ranks, count, accumulate):
    run = work.train(experiment(accumulate=accumulate), *ranks(count))
    assert run.json["world_size"] == count
    assert_same_run(run, work.train(experiment(), *ranks(1)))


def test_several_buckets_give_the_weights_of_one_rank(work, ranks):
    layers = ["flatten", {"linear": 1500}, "tanh", {"linear": 1500}, "tanh", {"linear": 1500}, *PLAIN[4:]]
    config = experiment(layers, max_steps=3)
    config["optimizer"]["clip_norm"] = None
    run = work.train(config, *ranks(2), "--set", "train.accumulate=2")
    assert_same_run(run, work.train(config, *ranks(1)))


@pytest.mark.parametrize("shares", ["[3, 1]", "auto"])
def test_unequal_shares_give_the_weights_of_equal_ones(work, ranks, shares):
    run = work.train(experiment(), *ranks(2), "--set", f"devices.shares={shares}")
    batches = [int(batch) for batch in re.findall(r'"batch": (\d+)', (run.folder / "plan.json").read_text())]
    assert batches == [17, 6] if shares != "auto" else sum(batches) == 23
    assert "provisional" not in run.err
    assert_same_run(run, work.train(experiment(), *ranks(2)))


def test_replicas_with_batch_norm_stay_identical(work, ranks):
    run = work.train(experiment(NORMED, accumulate=2, precision="auto"), *ranks(3))
    checksums = [re.search(r"CRC-32 is (\w+)", log)[1] for log in run.logs()]
    assert len(checksums) == 3
    assert len(set(checksums)) == 1


def test_running_means_weigh_each_sample_alike(work, ranks):
    config = experiment(NORMED, max_steps=1)
    split = work.train(config, *ranks(2), "--set", "devices.shares=[3, 1]", "--set", "train.accumulate=2")
    whole = work.train(config, *ranks(1))
    assert relative_l2(split.weights["1.running_mean"], whole.weights["1.running_mean"]) < 1e-5


def test_a_rank_without_validation_samples_does_not_hang(work, ranks):
    config = experiment()
    config["data"]["val_fraction"] = 0.01
    run = work.train(config, *ranks(3))
    assert run.json["val_samples"] == 1
    assert_same_run(run, work.train(config, *ranks(1)))


def test_reruns_are_bit_identical(work, ranks):
    config = experiment(NORMED, deterministic=True, precision="auto")
    first, second = (work.train(config, *ranks(2)).weights for _ in range(2))
    other_seed = work.train(config, *ranks(2), "--set", "train.seed=1").weights
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert not np.array_equal(first["0.weight"], other_seed["0.weight"])


@pytest.mark.unsanitized
def test_a_slower_cpu_rank_is_named(work):
    flags = ["--cpu", "2", "--set", "devices.shares=[1, 15]", "--set", "train.max_steps=8"]
    run = work.train(ROOT / "configs/bench/lenet.yaml", *flags)
    split = run.json["step_split_ms"]
    assert sum(split.values()) == pytest.approx(run.json["step_ms"], rel=0.01)
    assert any(
        finding["explanation"].startswith("rank 1 on the CPU took") for finding in run.json["diagnosis"]
    )


@pytest.mark.unsanitized
def test_bench_times_every_rank_and_the_all_reduce(work, ranks):
    results = work.command("bench", "--config", work.config(tiny()), "--json", *ranks(2)).json
    assert len(results["ranks"]) == 2
    for rank in results["ranks"]:
        assert {"fp32_tflops", "memory_gb_per_s", "all_reduce_gb_per_s"} <= rank["hardware"].keys()
        assert all(row["measured"] > 0 for row in rank["hardware"].values())
        assert [(step["workload"], step["batch"], step["step_ms"] > 0) for step in rank["steps"]] == [
            ("run.yaml", 12, True)
        ]
    assert not (work.path / "runs").exists()
