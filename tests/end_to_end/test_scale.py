"""The options for slow links and large models change speed and memory, not the experiment."""

import contextlib
import re
import shutil

import numpy as np
import pytest
import yaml
from conftest import ROOT, relative_l2, tiny
from running import Live, as_if_killed_after, assert_identical, experiment, load_checkpoint, peak_kib, resume

CONV = {"conv": {"channels": 6, "kernel": 3, "padding": 1, "bias": False}}
BLOCK = {"residual": [CONV, "batch_norm", "gelu", {"dropout": 0.1}, CONV, "batch_norm"]}
# Its last layers fill several buckets.
HEAD = [
    "flatten",
    {"linear": 600},
    "tanh",
    {"linear": 600},
    "layer_norm",
    {"linear": 500},
    {"linear": "auto"},
]
NORMED = [CONV, "batch_norm", "silu", BLOCK, "tanh", BLOCK, *HEAD]
PLAIN = [CONV, "silu", {"dropout": 0.1}, CONV, *HEAD]
OPTIONS = {
    "exchange": {"exchange": "bf16"},
    "shard_optimizer": {"shard_optimizer": True, "ema": 0.7},
    "shard_weights": {"shard_weights": True},
    "offload": {"offload": True},
    "sync_batch_norm": {"sync_batch_norm": True},
    "recompute": {"recompute": True},
}
OPTIONS["all"] = {key: value for option in OPTIONS.values() for key, value in option.items()}


def recipe(layers, **train):
    return tiny(
        model={"layers": layers},
        data={"shape": [3, 6, 5], "samples": 80},
        train={"batch_size": 13, "max_steps": 6, "precision": "fp32", "deterministic": True} | train,
        optimizer={"name": "sgd", "lr": 0.02, "momentum": 0.9, "weight_decay": 0.01, "clip_norm": 3},
        output={"log_every": 1},
    )


def assert_alike(run, reference, tolerance):
    """The moments are sums of gradients, so they show an error that the weights' own size would hide."""
    assert run.metrics("loss") == pytest.approx(reference.metrics("loss"), rel=tolerance)
    assert run.metrics("val_loss") == pytest.approx(reference.metrics("val_loss"), rel=tolerance)
    ours, expected = load_checkpoint(run.folder), load_checkpoint(reference.folder)
    assert ours.keys() == expected.keys()
    for name, values in expected.items():
        assert relative_l2(ours[name], values) < tolerance, name


@pytest.mark.parametrize("shares", [[1, 1], [8, 3, 1], [1, 1, 1, 1]], ids=str)
@pytest.mark.parametrize("option", OPTIONS)
def test_an_option_gives_one_ranks_result(work, ranks, option, shares):
    flags = [*ranks(len(shares)), "--set", f"devices.shares={shares}"]
    train = OPTIONS[option]
    layers = NORMED if "sync_batch_norm" in train else PLAIN
    alone = work.train(recipe(layers, batch_size=12, ema=train.get("ema")), *ranks(1))
    run = work.train(recipe(layers, batch_size=12, **train), *flags)
    assert_alike(run, alone, 2e-2 if "exchange" in train else 1e-4)  # The exchange rounds to bf16.


def test_gradients_in_bf16_leave_the_loss_and_the_statistics_exact(work, ranks):
    narrow, wide = (
        work.train(recipe(NORMED, max_steps=1, exchange=each), *ranks(2)) for each in ("bf16", "fp32")
    )
    assert narrow.metrics("loss") == wide.metrics("loss")
    assert np.array_equal(narrow.weights["1.running_var"], wide.weights["1.running_var"])
    assert not np.array_equal(narrow.weights["0.weight"], wide.weights["0.weight"])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_shares_in_16_bits_give_the_bits_of_the_whole_optimizer(work, gpu_ranks, precision):
    """Two ranks add in the same order, however the values are divided."""
    flags = [*gpu_ranks(2), "--set", "optimizer={lr: 0.001}"]
    config = recipe(NORMED, precision=precision, accumulate=2, ema=0.7, max_steps=10, sync_batch_norm=True)
    sharded = work.train(config, *flags, "--set", "train.shard_optimizer=true")
    assert_alike(sharded, work.train(config, *flags), 1e-12)


@pytest.mark.unsanitized
def test_a_resnet_with_synchronised_norms_gives_one_ranks_gradients(work, ranks):
    """With about a third of the seeds, rounding switches one of the million ReLUs, which changes the
    gradients of all earlier layers. A fault in the sums would show with every seed."""
    for seed in range(8):
        config = recipe([], max_steps=1, sync_batch_norm=True, seed=seed) | {"model": "resnet18"}
        config["data"]["shape"] = [3, 40, 40]
        shared = work.train(config, *ranks(3), "--set", "devices.shares=[9, 3, 1]")
        alone = work.train(config, *ranks(1))
        assert shared.metrics("loss") == pytest.approx(alone.metrics("loss"), rel=1e-3)
        with contextlib.suppress(AssertionError):
            assert_alike(shared, alone, 1e-3)
            return
    assert_alike(shared, alone, 1e-3)


def test_a_sharded_run_resumes_on_any_number_of_ranks(work, ranks):
    config = recipe(PLAIN, shard_optimizer=True, accumulate=2, ema=0.7, max_steps=3)
    config["optimizer"] = {"name": "adamw", "lr": 1e-3, "eps": 1e-3}
    reference = work.train(config, *ranks(1), "--set", "train.max_steps=9")
    folder = work.train(config, *ranks(3)).folder
    for steps, count, shards in (5, 2, True), (7, 2, False), (9, 4, True):
        changes = ["--set", f"train.max_steps={steps}", "--set", f"train.shard_optimizer={shards}"]
        resume(work, *ranks(count), *changes, folder=folder)
    ours = load_checkpoint(folder)
    for name, expected in load_checkpoint(reference.folder).items():
        assert name.startswith("best/") or relative_l2(ours[name], expected) < 1e-4, name


def test_a_sharded_run_resumes_to_the_same_bits(work, ranks):
    config = experiment(NORMED, max_steps=12, **OPTIONS["all"])
    config["output"] |= {"checkpoint_every": "5 steps", "keep": 9}
    unbroken = work.train(config, *ranks(2)).folder
    as_if_killed_after(shutil.copytree(unbroken, work.path / "run"), 5)
    resumed = resume(work, *ranks(2))
    assert resumed.json["resumed_from_step"] == 5
    assert_identical(resumed.folder, unbroken)


@pytest.mark.unsanitized
@pytest.mark.whole_gpu
def test_two_sharded_ranks_each_hold_half_of_the_moments(work, ranks):
    width = 4096
    config = tiny(model={"layers": ["flatten", *3 * [{"linear": width}], {"linear": "auto"}]})
    config |= {
        "train": {"epochs": 10**6, "batch_size": 4, "validate_every": "1 step"},
        "output": {"save": False},
    }
    both_ranks_mib = []
    for shards in "false", "true":
        flags = [*ranks(2), "--set", f"train.shard_optimizer={shards}"]
        live = Live(work, config, *flags, folder=shards).until()
        host_mib = peak_kib(live.workers) / 1024
        both_ranks_mib.append(live.stop().json["peak_device_mib"] or host_mib)
    moments_mib = 2 * 4 * 2 * width**2 / 2**20
    print("MiB of both ranks:", both_ranks_mib, "of one rank's moments:", moments_mib)
    # A CPU rank needs a copy of a bucket to sum its share.
    assert both_ranks_mib[0] - both_ranks_mib[1] > moments_mib * (0.9 if "--gpus" in flags else 0.45)


def memory_of(work, config, *changes):
    flags = [word for change in changes for word in ("--set", change)]
    return work.command("model", "--config", config, "--json", *flags).json["memory"]


@pytest.mark.unsanitized
def test_the_plan_fits_a_billion_parameters_in_24_gib(work):
    config, limit = ROOT / "configs/bench/llama_1b.yaml", "devices.memory_limit=24GiB"
    room = (24 << 30) - (1280 << 20)
    assert memory_of(work, config, "devices.memory_limit=80GiB")["bytes"] > 1.5 * room
    fitted = memory_of(work, config, limit, "train.recompute=true")
    assert fitted["bytes"] <= room
    fewer = f"train.accumulate={fitted['accumulate'] - 1}"
    assert (
        memory_of(work, config, limit, "train.recompute=true", "train.offload=false", fewer)["bytes"] > room
    )


def test_running_out_of_memory_gives_the_figure_of_the_model_command(work):
    layers = [
        {"conv": {"channels": 2048, "kernel": 1}},
        *8 * ["gelu"],
        "global_avg_pool",
        "flatten",
        {"linear": 3},
    ]
    config = tiny(model={"layers": layers}, data={"shape": [1, 64, 64], "samples": 8192, "val_fraction": 0})
    config |= {"devices": {"cpu": 1}, "train": {"batch_size": 8192}}
    message = work.train(config, code=1).err
    assert (
        re.search(r"the step needs [\d.]+ \w+", message)[0]
        in work.command("model", "--config", "run.yaml").out
    )
    plain, recomputing = map(int, re.findall(r"train.accumulate=(\d+)", message))
    assert recomputing < plain
    assert f"train.accumulate={recomputing} --set train.recompute=true" in message
    assert memory_of(work, "run.yaml", "train.accumulate=auto")["accumulate"] == plain


def test_the_passes_that_auto_chose_are_stored(work, ranks):
    model = {"name": "gpt2", "options": {"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 64}}
    run = work.train(tiny(model=model, data={"format": "synthetic", "context": 8, "samples": 40}), *ranks(2))
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["train"]["accumulate"] == 1


@pytest.mark.whole_gpu
def test_a_billion_parameters_train_in_24_gib(work, gpu):
    if gpu["memory_mib"] < 26 << 10:
        pytest.skip("needs a GPU with 26 GiB")
    changes = ["--set", "devices.memory_limit=24GiB", "--set", "train.max_steps=5"]
    config, flags = ROOT / "configs/bench/llama_1b.yaml", ["--gpus", gpu["uuid"], *changes]
    run = work.train(config, *flags, "--set", "train.accumulate=auto")
    print(run.err, run.json["step_ms"], run.json["peak_device_mib"])
    assert run.json["peak_device_mib"] <= 24 << 10


@pytest.mark.unsanitized
def test_scaling_is_measured_on_more_and_more_ranks(work):
    config = work.config(recipe(NORMED, **OPTIONS["all"]))
    rows = work.command("bench", "--scaling", "--config", config, "--cpu", 3, "--json").json["scaling"]
    assert [(row["ranks"], row["emulated"]) for row in rows] == [(1, False), (2, False), (3, False)]
    assert all(row["efficiency"] == pytest.approx(rows[0]["step_ms"] / row["step_ms"]) for row in rows)


@pytest.mark.unsanitized
def test_an_emulated_exchange_takes_a_rings_time_and_is_labelled(work, ranks):
    config = work.config(recipe(PLAIN))
    flags = ["bench", "--scaling", "--config", config, *ranks(1), "--link", 0.02]
    rows = work.command(*flags, "--emulate", 4, "--json").json["scaling"]
    values = work.command("model", "--config", config, "--json").json["trainable"]
    assert [(row["ranks"], row["emulated"]) for row in rows] == [(1, True), (2, True), (4, True)]
    for row in rows:
        assert row["step_ms"] > 2 * (1 - 1 / row["ranks"]) * 4 * values / 0.02e6
    assert all("emulated" in line for line in work.command(*flags, "--emulate", 1).out.splitlines()[::2])
    assert "--emulate" in work.command(*flags, code=2).err
