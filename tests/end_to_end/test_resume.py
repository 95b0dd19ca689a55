"""A run that was stopped goes on as if it had not been."""

import json
import random
import shutil
import signal
import time

import numpy as np
import pytest
from conftest import load_file, relative_l2, tiny
from running import (
    PLAIN,
    STEPS,
    Live,
    as_if_killed_after,
    assert_identical,
    assert_same_weights,
    checkpoint_steps,
    experiment,
    resume,
    send,
)


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def with_checkpoints(**sections):
    config = tiny(**sections)
    config["output"] = {"checkpoint_every": "5 steps", "keep": 99, "log_every": 2}
    return config


@pytest.mark.parametrize("count", [1, 2])
def test_a_resumed_run_is_bit_identical(work, ranks, count):
    stopped = Live(work, experiment(), *ranks(count)).until("step 9 ").stop().json
    assert stopped["status"] == "stopped"
    assert 9 <= stopped["steps"] < STEPS
    before = (work.path / "run/metrics.jsonl").read_text()

    resumed = resume(work, *ranks(count))
    assert (resumed.json["resumed_from_step"], resumed.json["steps"]) == (stopped["steps"], STEPS)
    assert resumed.err.count("val_loss") == STEPS - stopped["steps"]  # one for each step that it ran
    assert (work.path / "run/metrics.jsonl").read_text().startswith(before)
    assert_identical(resumed.folder, work.train(experiment(), *ranks(count)).folder)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_gpu_that_is_steps_ahead_stops_and_resumes_exactly(work, gpu, precision):
    config = experiment(epochs=10**5, max_steps=30_000, validate_every="10000 steps", precision=precision)
    config["output"]["checkpoint_every"] = "100ms"
    flags = ["--gpus", gpu["uuid"]]
    assert Live(work, config, *flags).until(r"step \d{2,}/|val_loss").stop().json["steps"] < 30_000
    assert_identical(resume(work, *flags).folder, work.train(config, *flags).folder)


def test_any_number_of_ranks_resumes_it(work, ranks):
    config = experiment(PLAIN, precision="fp32")
    config["optimizer"] = {"name": "sgd", "lr": 0.003, "momentum": 0.9}
    steps = Live(work, config, *ranks(2)).until("step 9 ").stop().json["steps"]
    unbroken = work.train(config)
    for name, flags in {"three": ranks(3), "one": ranks(1), "cpu": ["--cpu", 1]}.items():
        shutil.copytree(work.path / "run", work.path / name)
        resumed = resume(work, *flags, folder=name)
        assert resumed.err.count("val_loss") == STEPS - steps > 0
        assert resumed.metrics("step") == unbroken.metrics("step")
        for tensor, expected in unbroken.weights.items():
            assert relative_l2(resumed.weights[tensor], expected) < 1e-5, (name, tensor)


def test_a_gpu_resumes_a_cpu_run(work, gpu):
    config = with_checkpoints(train={"precision": "fp32"})
    unbroken = work.train(config)
    expected = unbroken.weights
    as_if_killed_after(unbroken.folder, 5)
    resumed = resume(work, "--gpus", gpu["uuid"], folder="out-1")
    assert resumed.json["resumed_from_step"] == 5
    assert all(relative_l2(resumed.weights[name], expected[name]) < 1e-5 for name in expected)


@pytest.mark.parametrize("savings", [[], ["shard_optimizer"], ["shard_weights", "offload"]], ids=str)
def test_random_kills_never_change_the_result(work, request, savings):
    config = experiment(max_steps=300, validate_every="4 steps", **dict.fromkeys(savings, True))
    # Slurm's limit makes the saves of this one stream.
    env = {"SLURM_MEM_PER_NODE": "16"} if "offload" in savings else {}
    if env:
        config["model"]["layers"] = ["flatten", {"linear": 512}, "tanh", {"linear": 512}, {"linear": "auto"}]
        config["train"]["max_steps"] = 40
    config["output"]["checkpoint_every"] = "3 steps"
    started = time.monotonic()
    unbroken = work.train(config, "--cpu", "2").folder
    longest_life = (time.monotonic() - started) / 2
    chance = random.Random(5)
    kills, torn_files, wanted = 0, 0, 200 if request.config.getoption("--soak") else 15
    while kills < wanted or torn_files == 0:
        assert kills < wanted + 200, "no kill fell into a save"
        # The pipe holds all of its output, so the run cannot block while the loop below waits for a save.
        run = Live(work, config, "--cpu", 2, "--resume", pipesize=1 << 16, env=env)
        time.sleep(chance.uniform(0, longest_life))
        aims_at_a_save = chance.random() < 0.5
        while aims_at_a_save and run.launcher.poll() is None and not any(run.folder.glob("*/*.partial")):
            pass
        processes = [run.pid, *run.workers]
        if run.launcher.poll() is None:
            send(chance.choice([[pid] for pid in processes] + [processes]), signal.SIGKILL)
        err = run.launcher.communicate(timeout=200)[1]
        assert "damaged" not in err
        assert run.launcher.returncode in (0, 1, -signal.SIGKILL), err
        if run.launcher.returncode == 0:
            assert_identical(run.folder, unbroken)
            shutil.rmtree(run.folder)
        kills += run.launcher.returncode != 0
        torn_files += any(run.folder.rglob("*.partial"))
    assert_identical(resume(work, "--cpu", 2).folder, unbroken)
    print(f"{kills} kills, {torn_files} of them during a save")


@pytest.mark.parametrize(
    ("every", "keep", "expected"), [("5 steps", 2, [10, 12]), ("1 epoch", 5, [6, 12]), ("10m", 2, [12])]
)
def test_checkpoints_come_when_asked_and_old_ones_go(work, every, keep, expected):
    assert (
        checkpoint_steps(work.train(tiny(output={"checkpoint_every": every, "keep": keep})).folder)
        == expected
    )


def test_checkpoints_come_by_the_clock(work):
    config = experiment()
    config["output"] |= {"checkpoint_every": "20ms", "keep": 999}
    assert 1 < len(checkpoint_steps(work.train(config, "--cpu", "2").folder)) < STEPS


def test_a_checkpoint_is_a_weights_file_too(work):
    run = work.train(tiny())
    stored = load_file(run.folder / "checkpoints/step-12.safetensors")
    assert_same_weights({name: value for name, value in stored.items() if "/" not in name}, run.weights)
    flags = [
        "--set",
        f"model.weights={run.folder}/checkpoints/step-12.safetensors",
        "--set",
        "optimizer.lr=0",
    ]
    assert_same_weights(work.train(tiny(), *flags).weights, run.weights)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data.replace(b'\\"step\\":10', b'\\"step\\":11'),
        lambda data: data[: len(data) // 2],
        lambda data: b"",
    ],
    ids=["one bit", "header", "half", "empty"],
)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_used(work, damage):
    folder = work.train(with_checkpoints()).folder
    as_if_killed_after(folder, 10)
    newest = folder / "checkpoints/step-10.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    resumed = resume(work, "--cpu", 1, folder=folder)
    assert "step-10.safetensors is damaged" in resumed.err
    assert resumed.json["resumed_from_step"] == 5
    assert_identical(folder, work.train(with_checkpoints()).folder)


def test_only_damaged_checkpoints_are_no_reason_to_start_again(work):
    folder = work.train(with_checkpoints()).folder
    as_if_killed_after(folder, 5)
    (folder / "checkpoints/step-5.safetensors").write_bytes(b"x" * 100)
    before = snapshot(folder)
    assert "no checkpoint that is whole" in resume(work, "--cpu", 1, folder=folder, code=2).err
    assert snapshot(folder) == before


def test_best_weights_of_a_lost_stretch_are_taken_back(work):
    config = with_checkpoints(train={"validate_every": "4 steps", "epochs": 5}, optimizer={"lr": 0.03})
    run = work.train(config)
    best = (run.folder / "best.safetensors").read_bytes()
    assert run.json["best_step"] < 25
    as_if_killed_after(run.folder, 25)
    shutil.copy(run.folder / "checkpoints/step-25.safetensors", run.folder / "best.safetensors")
    assert resume(work, "--cpu", 1, folder=run.folder).json["best_step"] == run.json["best_step"]
    assert (run.folder / "best.safetensors").read_bytes() == best


def test_patience_carries_over(work):
    train = {"epochs": 500, "patience": 6, "validate_every": "2 steps"}
    unbroken = work.train(with_checkpoints(train=train, optimizer={"lr": 0.03}))
    shutil.copytree(unbroken.folder, work.path / "run")
    as_if_killed_after(work.path / "run", unbroken.json["steps"] - 1)
    resumed = resume(work, "--cpu", 1)
    assert resumed.json["resumed_from_step"] > unbroken.json["best_step"]
    assert (resumed.json["status"], resumed.json["steps"]) == ("stopped_early", unbroken.json["steps"])
    assert "finished already" in resume(work, "--cpu", 1, "--set", "train.epochs=600").err


def test_a_finished_run_stays_as_it_is(work):
    run = work.train(tiny())
    before = snapshot(run.folder)
    assert resume(work, "--cpu", 2, folder=run.folder).json == run.json
    assert snapshot(run.folder) == before


def test_a_finished_run_whose_last_checkpoint_is_gone_stays_too(work):
    run = work.train(with_checkpoints())
    (run.folder / "checkpoints/step-12.safetensors").unlink()
    assert resume(work, "--cpu", 2, folder=run.folder).json == run.json


def test_a_requeued_job_finds_its_folder_after_its_data_has_moved(work):
    def attempt(restarts):
        files = work.arrays(f"copy-{restarts}", [[0.0], [1.0]] * 20, [0, 1] * 20)
        config = work.config(tiny(data={"format": "npy", "train": files}))
        job = {"SLURM_JOB_ID": "77", "SLURM_RESTART_COUNT": str(restarts)}
        return work.command("--config", config, "--cpu", 1, "--json", env=job).json

    assert attempt(0) == attempt(1)


def test_a_finished_run_without_checkpoints_is_not_trained_over(work):
    run = work.train(tiny())
    shutil.rmtree(run.folder / "checkpoints")
    before = snapshot(run.folder)
    assert resume(work, "--cpu", 1, folder=run.folder).json == run.json
    assert (
        "no checkpoint" in resume(work, "--cpu", 1, "--set", "train.epochs=3", folder=run.folder, code=2).err
    )
    assert snapshot(run.folder) == before


def test_a_kill_before_the_summary_costs_no_step(work):
    run = work.train(tiny())
    weights = run.weights
    as_if_killed_after(run.folder, 12)
    resumed = resume(work, "--cpu", 1, folder=run.folder)
    assert "val_loss" not in resumed.err
    assert all(resumed.json[key] == run.json[key] for key in ("status", "steps", "train_loss", "val_loss"))
    assert_same_weights(resumed.weights, weights)


def test_more_epochs_continue_a_finished_run(work):
    folder = work.train(tiny(output={"log_every": 3})).folder
    longer = resume(work, "--cpu", 1, "--set", "train.epochs=4", folder=folder)
    assert "24 steps instead of 12; its learning rate does not depend on that" in longer.err
    assert_identical(folder, work.train(tiny(output={"log_every": 3}), "--set", "train.epochs=4").folder)
    assert "12 steps long now and 24" in resume(work, "--cpu", 1, folder=folder, code=2).err

    folder = work.train(tiny(schedule={"name": "cosine"}, output={"log_every": 1})).folder
    longer = resume(work, "--cpu", 1, "--set", "train.epochs=4", folder=folder)
    assert "the learning rate jumps up" in longer.err
    assert longer.metrics("lr")[12] == pytest.approx(0.0005)


def test_what_no_longer_fits_is_refused_with_the_difference(work):
    inputs, labels = np.random.default_rng(0).random((40, 3)), np.arange(40) % 2
    start = work.train(tiny(data={"format": "npy", "train": work.arrays("a", inputs + 1, labels)})).folder
    config = tiny(data={"format": "npy", "train": work.arrays("a", inputs, labels)})
    config["model"]["weights"] = str(start / "model.safetensors")
    folder = work.train(config).folder
    before = snapshot(folder)

    def refusal(*flags):
        return resume(work, "--cpu", 1, "--set", "train.epochs=3", *flags, folder=folder, code=2).err

    assert "optimizer.lr is 0.5 now and 0.0005 in the checkpoint" in refusal("--set", "optimizer.lr=0.5")
    assert "train.batch_size is 6 now and 12" in refusal("--set", "train.batch_size=6")
    assert "model.layers is" in refusal("--set", "model.layers=[flatten, {linear: auto}]")
    work.arrays("a", inputs[:30], labels[:30])
    assert "the number of training samples is 27 now and 36" in refusal()
    work.arrays("a", inputs * 2, labels)
    assert "the checksum of the training inputs" in refusal()
    assert snapshot(folder) == before

    # Data may move, and the starting weights, whose scaling the run keeps, may go.
    moved = ["--set", f"data.train={json.dumps(work.arrays('b', inputs, labels))}", "--set", "train.epochs=3"]
    unbroken = work.train(config, *moved).weights
    shutil.rmtree(start)
    assert_same_weights(resume(work, "--cpu", 1, *moved, folder=folder).weights, unbroken)


def test_resume_needs_a_folder_but_no_checkpoint(work):
    config = work.config(tiny())
    ours = work.command("--config", config, "--cpu", 1, "--json").json["folder"]
    work.command("--config", config, "--cpu", 1, "--set", "train.seed=1")
    refusal = work.command("--config", config, "--cpu", 1, "--resume", code=2).err
    assert refusal.count("--output runs/") == 1
    assert ours.rpartition("/")[2] in refusal
    assert resume(work, "--cpu", 1).json["resumed_from_step"] is None
