"""What a user sees of a run: its output, its folder, and the ways in which it ends."""

import contextlib
import json
import os
import pty
import re

import numpy as np
import pytest
import yaml
from conftest import ROOT, load_file, tiny


def test_the_folder_holds_the_whole_run(work):
    run = work.train(tiny(output={"log_every": 4}))
    names = {path.name for path in run.folder.iterdir()}
    texts = {"config.yaml", "plan.json", "metrics.jsonl", "summary.json"}
    assert names == texts | {
        "model.safetensors",
        "best.safetensors",
        "logs",
        "checkpoints",
        "tensorboard",
        "report.html",
    }
    assert json.loads((run.folder / "summary.json").read_text()) == run.json
    assert (run.json["status"], run.json["backend"], run.json["steps"]) == ("completed", "cpu", 12)
    assert 0 < run.json["first_step_s"] < run.json["total_s"]
    assert run.json["samples_per_s"] == pytest.approx(12_000 / run.json["step_ms"])
    assert run.metrics("step") == [4, 6, 8, 12, 12]
    assert run.metrics("epoch") == [1, 1, 2, 2, 2]
    assert run.metrics("val_samples") == [8, 8]
    planned = work.command("--config", "run.yaml", "--cpu", 1, "--dry-run", "--json").json
    assert planned["ranks"][0].pop("needed_mib") == 1
    assert planned == json.loads((run.folder / "plan.json").read_text())


def test_the_resolved_config_repeats_the_run(work):
    (work.path / "odd: $name #1").mkdir()
    files = work.arrays("odd: $name #1/a", np.random.default_rng(0).random((40, 2, 6, 5)), np.arange(40) % 3)
    layers = [
        {"max_pool": {"kernel": [2, 1]}},
        "batch_norm",
        {"residual": ["relu"]},
        "flatten",
        {"linear": "auto"},
    ]
    config = tiny(
        model={"layers": layers}, data={"format": "npy", "train": files}, train={"class_weights": {1: 2}}
    )
    first = work.train(config, "--set", "schedule=cosine", "--set", "schedule.warmup_steps=2")
    resolved = yaml.safe_load((first.folder / "config.yaml").read_text())
    assert resolved["optimizer"]["eps"] == 1e-8
    assert (resolved["schedule"]["name"], resolved["schedule"]["warmup_steps"]) == ("cosine", 2)
    assert "dir" not in resolved["output"]

    second = work.train(first.folder / "config.yaml")
    for name in ("config.yaml", "model.safetensors"):
        assert (second.folder / name).read_bytes() == (first.folder / name).read_bytes()


def test_flags_beat_set_which_beats_the_file(work):
    config = tiny(devices={"gpus": [7]}, train={"epochs": 5}, output={"dir": "from-file"})
    run = work.train(config, "--set", "train.epochs=1", "--set", "output.dir=from-set", "--cpu", "2")
    assert (run.json["steps"], run.json["world_size"]) == (6, 2)
    assert {path.name for path in work.path.iterdir()} == {"run.yaml", "out-1"}


def test_paths_are_relative_to_where_they_were_written(work):
    (work.path / "project").mkdir()
    work.arrays("project/a", np.random.default_rng(0).random((20, 3)), np.arange(20) % 2)
    data = {"format": "npy", "train": {"inputs": "a-x.npy", "targets": "absent.npy"}}
    config = work.config(tiny(data=data, output={"dir": "out"}), "project/run.yaml")
    work.command("--config", config, "--cpu", 1, "--set", "data.train.targets=project/a-y.npy")
    assert (work.path / "project/out/model.safetensors").exists()


def test_identical_runs_get_folders_of_their_own(work):
    config = work.config(tiny())
    runs = [work.start("--config", config, "--cpu", 1, "--json") for _ in range(4)]
    folders = {json.loads(run.communicate()[0])["folder"] for run in runs}
    assert len(folders) == 4
    assert all(re.search(r"/runs/run-[0-9a-f]{8}-\d{8}-\d{6}", folder) for folder in folders)


def test_nothing_in_a_folder_is_lost(work):
    first = work.train(tiny())
    saved = (first.folder / "model.safetensors").read_bytes()

    def again(*flags, code, config="run.yaml"):
        return work.command("--config", config, "--cpu", 1, "--output", first.folder, *flags, code=code).err

    assert "--overwrite" in again(code=2)
    assert "train.batch_size" in again("--overwrite", "--set", "train.batch_size=999", code=2)
    assert "this run reads" in again(
        "--overwrite", "--set", f"model.weights={first.folder}/best.safetensors", code=2
    )
    assert "this run reads" in again("--overwrite", code=2, config=first.folder / "config.yaml")
    (first.folder / "logs/notes.txt").write_text("mine")
    assert "logs/notes.txt" in again("--overwrite", code=2)
    assert (first.folder / "model.safetensors").read_bytes() == saved

    (first.folder / "logs/notes.txt").rename(first.folder / "slurm-12.out")
    again("--overwrite", "--set", "train.epochs=1", code=0)
    assert first.metrics("step") == [1, 2, 3, 4, 5, 6, 6]
    assert (first.folder / "slurm-12.out").read_text() == "mine"


def test_a_live_run_cannot_be_overwritten(work):
    flags = ["--config", work.config(tiny(train={"epochs": 10**7})), "--cpu", 1, "--output", "live"]
    with work.start(*flags) as first:
        try:
            assert any("val_loss" in line for line in first.stderr)
            assert "in use by another run" in work.command(*flags, "--overwrite", code=2).err
        finally:
            first.kill()
    work.command(*flags, "--overwrite", "--set", "train.epochs=1")


def test_a_dry_run_starts_no_benchmark(work):
    assert "--dry-run" in work.command("--dry-run", "bench", "--cpu", 1, code=2).err


def test_an_empty_value_is_not_the_default(work):
    assert "has no value" in work.train(tiny(), "--set", "train.epochs=", code=2).err


def test_patience_stops_a_run_and_the_best_weights_stay(work):
    config = tiny(train={"epochs": 500, "patience": 3, "validate_every": "4 steps"}, optimizer={"lr": 0.03})
    run = work.train(config)
    losses = run.metrics("val_loss")
    assert run.json["status"] == "stopped_early"
    assert run.json["best_step"] == 4 * (np.argmin(losses) + 1) == run.json["steps"] - 12
    assert run.json["val_loss"] == losses[-1]
    until_best = work.train(config, "--set", f"train.max_steps={run.json['best_step']}").weights
    best = load_file(run.folder / "best.safetensors")
    assert all(np.array_equal(best[name], until_best[name]) for name in best)


def test_monitor_picks_the_figure(work):
    run = work.train(tiny(train={"epochs": 30, "monitor": "val_accuracy"}, optimizer={"lr": 0.03}))
    assert run.json["best_step"] == 6 * (np.argmax(run.metrics("val_accuracy")) + 1)


def test_a_loss_that_is_not_finite_ends_the_run(work, ranks):
    config = tiny(
        train={"epochs": 50, "precision": "fp32"},
        optimizer={"name": "sgd", "lr": 1e25},
        output={"log_every": 1},
    )
    run = work.train(config, *ranks(2), code=1)
    step = int(re.search(r"loss stopped being finite at step (\d+)", run.err)[1])
    assert len(run.metrics("loss")) == step - 1
    assert json.loads((run.folder / "summary.json").read_text())["status"] == "failed"
    assert not (run.folder / "model.safetensors").exists()


def test_lines_are_plain_off_a_terminal(work):
    run = work.command("--config", work.config(tiny()), "--cpu", 1)
    assert run.err.startswith("rank 0  CPU  batch 12 of 12\n")
    assert re.search(r"step \d+/12  loss [\d.]+  \d+ samples/s  \S+ left\n", run.err)
    assert "\x1b" not in run.err
    assert "val accuracy" in run.out


def test_a_terminal_gets_a_bar_that_fits(work):
    ours, theirs = pty.openpty()
    launcher = work.start("--config", work.config(tiny()), "--cpu", 1, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    output = b""
    with contextlib.suppress(OSError):  # a terminal reports its end as EIO
        while chunk := os.read(ours, 4096):
            output += chunk
    os.close(ours)
    assert launcher.wait(60) == 0
    shown = output.decode()
    bars = re.findall(r"\[[# ]+\] step [^\r]*", shown)
    assert bars
    assert all(len(bar) < 80 for bar in bars)
    assert shown.endswith("\r\x1b[K")


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/**/*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_configs_are_valid(work, config):
    plan = work.command("--config", config, "--cpu", 1, "--dry-run", "--json").json
    assert f"batch_size: {plan['batch_size']}" in config.read_text()


def test_train_is_a_command_and_a_run_folder_resumes_by_itself(work):
    work.command("train", "--config", work.config(tiny()), "--cpu", 1, "--output", "run")
    (work.path / "run.yaml").unlink()
    longer = work.command("train", "--resume", "--output", "run", "--set", "train.epochs=3", "--json").json
    assert (longer["resumed_from_step"], longer["steps"]) == (12, 18)
    assert "needs a config" in work.command("--resume", "--output", "nowhere", code=2).err
    flags = [
        "--config",
        work.config(tiny()),
        "--cpu",
        1,
        "--set",
        "model.weights=run",
        "--output",
        "run",
        "--overwrite",
    ]
    assert "this run reads" in work.command(*flags, code=2).err


def test_a_dry_run_warns_of_inputs_that_do_not_exist(work):
    config = tiny(data={"format": "csv", "train": "absent.csv", "target": "y"})
    flags = [
        "--config",
        work.config(config),
        "--set",
        "model.weights=gone",
        "--cpu",
        1,
        "--dry-run",
        "--json",
    ]
    assert [warning.split()[0] for warning in work.command(*flags).json["warnings"]] == [
        "model.weights",
        "data.train",
    ]


def test_a_config_that_outgrows_the_limit_is_refused_before_anything_is_written(work):
    run = work.train(
        tiny(model={"layers": [{"linear": 2} for _ in range(5001)]}, data={"shape": [2]}), code=2
    )
    assert "past the limit" in run.err
    assert not run.folder.exists()


def test_only_a_close_name_is_suggested(work):
    assert "did you mean" not in work.train(tiny(), "--set", "model=gpt2", code=2).err
    assert "did you mean 'resnet18'" in work.train(tiny(), "--set", "model=resnet-18", code=2).err


def test_a_lengthened_schedule_names_both_rates(work):
    run = work.train(tiny(optimizer={"lr": 0.12}, schedule={"name": "linear"}))
    longer = work.command("--resume", "--output", run.folder, "--set", "train.epochs=4")
    assert "from 0.01 to 0.06" in longer.err
    assert run.metrics("lr")[11] == pytest.approx(0.01)
