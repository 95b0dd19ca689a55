"""`gputrain sweep` and `gputrain compare`."""

import contextlib
import json
import os
import pty
import random
import re
import shutil
import signal
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, tiny
from running import assert_identical, endless, is_running, wait_until, wait_until_gone
from stand_in import Machine

RATES = ["--sweep", "optimizer.lr=0.001,0.03"]
SEEDS = ["--sweep", "train.seed=1,2,3"]


def arguments(work, config, *flags, folder="sweep"):
    devices = [] if {"--cpu", "--gpus"} & set(flags) else ["--cpu", 2]
    return ["sweep", "--config", work.config(config), "--output", folder, "--json", *devices, *flags]


def sweep(work, config, *flags, code=0, folder="sweep"):
    return work.command(*arguments(work, config, *flags, folder=folder), code=code, folder=folder)


def compare(work, *arguments):
    return work.command("compare", *arguments, "--json").json["runs"]


@pytest.mark.parametrize("each", [1, 2])
def test_each_run_gives_what_it_gives_alone(work, ranks, each):
    config = tiny(train={"deterministic": True})
    runs = sweep(work, config, *RATES, *ranks(2 * each), "--ranks-per-run", each).json["runs"]
    assert [run["best"] for run in runs] == sorted(run["best"] for run in runs)
    assert sorted(run["settings"]["optimizer.lr"] for run in runs) == [0.001, 0.03]
    for run in runs:
        [(key, value)] = run["settings"].items()
        alone = work.train(config, *ranks(each), "--set", f"{key}={value}")
        assert_identical(Path(run["folder"]), alone.folder)
        assert (run["status"], run["best"]) == ("completed", alone.json["best"]["val_loss"])
    assert compare(work, "sweep") == runs


def test_nine_runs_take_turns_on_three_of_four_gpus(work, cuda_build):
    box = Machine(work, ["idle"] * 4)
    flags = [*SEEDS, "--sweep", "optimizer.lr=1,2,3", "--gpus", "0,1,3"]
    launcher = work.start(*arguments(work, tiny(), *flags))
    box.launchers.append(launcher)
    record = Path(f"{box.file}.contexts")
    assert sorted(box.contexts(3)) == [(0, [0]), (1, [1]), (3, [3])]
    assert box.plan() == [2], "another run keeps off the pool"
    for started, gpu in enumerate([1, 1, 3, 0, 3, 1], 3):
        assert len(record.read_text().splitlines()) == started
        Path(f"{box.file}.released-{box.uuids[gpu]}").touch()
        box.contexts(started + 1)
        assert record.read_text().split()[-2:] == 2 * [box.uuids[gpu]]
    Path(f"{box.file}.released").touch()
    runs = json.loads(launcher.communicate()[0])["runs"]
    assert len(box.contexts(9)) == 9
    assert (launcher.returncode, [run["status"] for run in runs]) == (1, 9 * ["failed"])


def test_runs_that_share_a_gpu_share_its_limit(work, cuda_build):
    box = Machine(work, ["idle"])
    flags = ["--gpus", 0, "--set", "devices={ranks_per_gpu: 2, memory_limit: 80%, gpus: 0}", *RATES]
    box.launchers.append(work.start(*arguments(work, tiny(), *flags)))
    assert box.contexts(2) == 2 * [(0, [0])]
    box.release()
    assert ["40.00%" in file.read_text() for file in work.path.glob("sweep/*/config.yaml")] == [True, True]


def test_a_slurm_job_uses_what_was_granted(work, cuda_build):
    box = Machine(work, ["idle"] * 4)
    job = {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": f"{box.uuids[1]},{box.uuids[2]}"}
    box.launchers.append(work.start("sweep", *box.arguments, *RATES, env=job))
    assert sorted(box.contexts(2)) == [(1, [1]), (2, [2])]
    box.release()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--sweep", "train.batch_size=12,5000"], "train.batch_size=5000; none has started"),
        (["--sweep", "optimizer.lr=0.1,fast"], "optimizer.lr must be a number"),
        (["--sweep", "model=mlp,resnet9"], "model=resnet9"),
        (["--sweep", "devices.cpu=1,2"], "cannot vary devices.cpu"),
        ([*RATES, "--ranks-per-run", 3], "the selected devices have 2 ranks"),
    ],
)
def test_every_run_is_checked_before_the_first_starts(work, flags, cause):
    result = sweep(work, tiny(), *flags, code=2)
    assert cause in result.err
    assert not result.folder.exists()


def test_one_failure_does_not_stop_the_rest(work):
    result = sweep(
        work, tiny(optimizer={"name": "sgd"}), "--sweep", "optimizer.lr=1e30,0.1", "--cpu", 1, code=1
    )
    good, bad = result.json["runs"]
    assert (good["status"], bad["status"]) == ("completed", "failed")
    assert bad["error"].splitlines()[0] in work.command("compare", "sweep").out
    assert compare(work, "sweep") == [good, bad]


def test_a_resume_repeats_nothing_even_with_more_values(work):
    folders = [Path(run["folder"]) for run in sweep(work, tiny(), *RATES).json["runs"]]
    written = [(folder / "model.safetensors").stat().st_mtime_ns for folder in folders]
    assert "already holds a run" in sweep(work, tiny(), *RATES, code=2).err
    runs = sweep(work, tiny(), "--sweep", "optimizer.lr=0.1,0.03,0.001", "--resume").json["runs"]
    assert [run["status"] for run in runs] == 3 * ["completed"]
    assert [(folder / "model.safetensors").stat().st_mtime_ns for folder in folders] == written


def test_a_run_keeps_its_folder_whatever_the_order_and_spelling_of_the_values(work):
    def folders(*flags):
        runs = sweep(work, tiny(), *flags).json["runs"]
        return {run["settings"]["optimizer.betas"][0]: run["folder"] for run in runs}

    first = folders("--sweep", "optimizer.betas=[0.8, 0.9],[0.9, 0.9]", "--sweep", "train.seed=1")
    again = folders("--sweep", "train.seed=1", "--sweep", "optimizer.betas=[0.7, 0.9],[0.9, 0.9]", "--resume")
    assert again[0.9] == first[0.9] and again[0.7] not in first.values()


def test_finished_runs_of_another_config_are_refused_before_any_starts(work):
    sweep(work, tiny(output={"save": False}), *RATES)
    changed = tiny(output={"save": False}, train={"seed": 5})
    assert "another config" in sweep(work, changed, *RATES, "--resume", code=2).err


def test_a_diverged_run_does_not_flatten_the_curves(work):
    sweep(work, tiny(optimizer={"name": "sgd"}), "--sweep", "optimizer.lr=0.01,0.1,30")
    worst = compare(work, "sweep", "--html", "page.html")[-1]["best"]
    labels = re.findall(r'"end">([\d.e+]+)<', (work.path / "page.html").read_text().partition("</figure>")[0])
    assert max(map(float, labels)) < 20 < worst


def test_a_terminal_has_a_live_line_for_each_run_and_ctrl_c_checkpoints_them(work):
    screen, terminal = pty.openpty()
    launcher = work.start(*arguments(work, endless(), *SEEDS), stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    while not all(f"seed={seed}  CPU  step".encode() in shown for seed in (1, 2)):
        shown += os.read(screen, 4096)
    assert b"train.seed=3  waiting" in shown
    assert "in use by another sweep" in sweep(work, endless(), "--sweep", "train.seed=4", code=2).err
    launcher.send_signal(signal.SIGINT)
    with contextlib.suppress(OSError):
        while os.read(screen, 4096):
            pass
    os.close(screen)
    runs = json.loads(launcher.communicate()[0])["runs"]
    assert launcher.returncode == 75
    assert [run["status"] for run in runs] == ["stopped", "stopped", "not_started"]
    assert len(list(work.path.glob("sweep/*/checkpoints/*.safetensors"))) == 2


def workers_of(pid):
    found = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            found += map(int, (thread / "children").read_text().split())
    return found


@pytest.mark.unsanitized
def test_a_sweep_that_is_killed_twenty_times_ends_the_same(work):
    config = tiny(train={"epochs": 60}, output={"checkpoint_every": "25 steps"})
    expected = sweep(work, config, *RATES, *SEEDS, folder="unbroken").json["runs"]
    chance = random.Random(0)
    for _ in range(20):
        launcher = work.start(*arguments(work, config, *RATES, *SEEDS, "--resume"), pipesize=4096)
        # The pipe is small, so the sweep cannot finish in the time that these lines take.
        for _ in range(chance.randrange(15)):
            launcher.stderr.readline()
        time.sleep(chance.random() / 100)
        assert is_running(launcher.pid)
        workers = workers_of(launcher.pid)
        launcher.kill()
        launcher.communicate()
        wait_until_gone(workers)
    runs = sweep(work, config, *RATES, *SEEDS, "--resume").json["runs"]
    for run, unbroken in zip(runs, expected, strict=True):
        assert run | {"folder": ""} == unbroken | {"folder": ""}
        assert_identical(Path(run["folder"]), Path(unbroken["folder"]))


def test_runs_that_were_scored_in_another_way_are_marked(work):
    def arrays(name, seed):
        return work.arrays(name, np.random.default_rng(seed).normal(size=(80, 4)), np.arange(80) % 3)

    def train(files, **keys):
        return work.train(tiny(data={"format": "npy", "train": files}, train=keys)).folder

    files = arrays("a", 0)
    marks = {
        train(arrays("other", 1)): "other data",
        train(files, label_smoothing=0.1): "other loss",
        train(files): None,
        train(arrays("copy", 0), seed=1): None,
        train(files, monitor="val_accuracy"): "other figure",
    }
    runs = compare(work, *marks)
    assert {Path(run["folder"]): run["mark"] for run in runs} == marks
    assert runs[-1]["monitor"] == "val_accuracy"
    assert {"data.train.inputs", "train.seed"} < runs[0]["settings"].keys()
    assert work.command("compare", *marks).out.count(" * ") == 4
    for folder in marks:
        shutil.rmtree(folder / "checkpoints")
    assert [run["mark"] for run in compare(work, *list(marks)[:3:2])].count("other data") == 1


def test_a_higher_accuracy_comes_first(work):
    runs = sweep(work, tiny(train={"monitor": "val_accuracy"}), *SEEDS, *RATES).json["runs"]
    assert runs[0]["best"] > runs[-1]["best"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_a_setting_that_holds_markup_stays_text(work):
    markup = "<img src=x onerror=alert(1)>"
    rows = "".join(f"{i / 2},{i % 2},{i % 3 % 2}\n" for i in range(60))
    (work.path / "t.csv").write_text(f"x,y,{markup}\n{rows}")
    config = tiny(data={"format": "csv", "train": "t.csv", "target": "y"})
    sweep(work, config, "--sweep", f"data.target=y,'{markup}'", folder=markup)
    work.command("compare", markup, "--html", "page.html")
    page = Page((work.path / "page.html").read_text())
    assert "img" not in page.tags
    assert any(markup in text for text in page.texts)
    assert page.tags.count("polyline") == 2 * page.tags.count("figure") == 6
    assert "would be lost" in work.command("compare", markup, "--html", "t.csv", code=2).err


def test_compare_reads_released_and_unfinished_runs(work):
    stored = sorted(file.parent for file in (ROOT / "tests/formats/1").rglob("metrics.jsonl"))
    live = work.start("--config", work.config(endless()), "--cpu", 1, "--output", "live")
    wait_until(lambda: "val_loss" in live.stderr.readline())
    runs = {Path(run["folder"]): run for run in compare(work, *stored, "live", "--html", "page.html")}
    assert runs.pop(work.path / "live")["status"] == "unfinished"
    assert sorted(runs) == stored
    for folder in filter(lambda folder: (folder / "summary.json").exists(), stored):
        assert runs[folder]["status"] == json.loads((folder / "summary.json").read_text())["status"]
    assert "holds no run" in work.command("compare", "nowhere", code=2).err


def test_the_checks_read_the_same_data_once_and_other_data_again(work):
    """A pipe gives its table once for each time that it is written."""
    table = "x,y\n" + "".join(f"{i % 7 + i / 1000},{'ab'[i % 2]}\n" for i in range(60))
    os.mkfifo(work.path / "t.csv")
    config = tiny(data={"format": "csv", "train": "t.csv", "target": "y"})
    process = work.start(*arguments(work, config, "--sweep", "data.target=y,z", *SEEDS, *RATES))
    for _ in range(2):
        (work.path / "t.csv").write_text(table)
        wait_until(lambda: not has_open(process.pid, work.path / "t.csv"))
    assert "data.target=z" in process.communicate(timeout=60)[1] and process.returncode == 2


def has_open(pid, file):
    with contextlib.suppress(OSError):
        return any(link.readlink() == file for link in Path(f"/proc/{pid}/fd").iterdir())
