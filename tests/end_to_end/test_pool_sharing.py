"""Waiting for GPUs and handing them back, on the stand-in's machines."""

import getpass
import json
import os
import signal
import time

import numpy as np
import pytest
from conftest import ROOT, Result, tiny
from running import PLAIN, children_of, endless, experiment, name_of, record_of, send, suspend, wait_until
from stand_in import Pool


class Run:
    def __init__(self, work, name, config, *flags, command=()):
        self.folder = work.path / name
        self.log = work.path / f"{name}.log"
        arguments = [*command, "--config", work.config(config, f"{name}.yaml"), "--output", name, "--json"]
        with self.log.open("w") as log:
            self.process = work.start(*arguments, *flags, stderr=log)

    def until(self, text):
        wait_until(lambda: text in self.log.read_text() or self.process.poll() is not None)
        assert text in self.log.read_text()
        return self

    def end(self, code):
        out = self.process.communicate(timeout=120)[0]
        assert self.process.returncode == code, self.log.read_text()
        return Result(code, out, self.log.read_text(), self.folder)

    def stop(self):
        self.process.terminate()
        return self.end(75)

    @property
    def gpus(self):
        plan = self.folder / "plan.json"
        return plan.exists() and {rank["index"] for rank in json.loads(plan.read_text())["ranks"]}


@pytest.fixture
def box(work):
    pool = Pool(work)
    pool.set_slow(True)
    return pool


def start(work, name, *flags):
    return Run(work, name, endless(precision="fp32"), *flags)


def test_ten_runs_start_in_order_and_never_overlap_even_if_some_are_killed(work, box):
    holder = start(work, "holder", "--gpus", "all").until("writing to")
    counts = [2, 3, 1, 4, 1, 2, 2, 1, 3, 1]
    waiting = [
        start(work, f"run-{index}", "--gpus", f"auto:{count}", "--wait").until("waiting, since")
        for index, count in enumerate(counts)
    ]
    listed = box.claimants()[2]
    assert [(one["pid"], one["is_waiting"]) for one in listed] == [(holder.process.pid, False)] + [
        (run.process.pid, True) for run in waiting
    ]
    assert f"gputrain[{holder.process.pid}] of {getpass.getuser()}," in work.command("devices").out

    waiting.pop(3).process.kill()
    counts.pop(3)
    running = [holder]
    while running:
        oldest = running.pop(0)
        oldest.process.kill() if len(waiting) % 2 else oldest.stop()
        free = 4 - sum(len(run.gpus) for run in running)
        while waiting and counts[0] <= free:
            running.append(waiting.pop(0).until("writing to"))
            free -= counts.pop(0)
        held = [gpu for run in running for gpu in run.gpus]
        assert len(held) == len(set(held)) == 4 - free
        time.sleep(
            0.7 if free and waiting else 0
        )  # A later run that would fit gets the time to jump the queue.
        assert not any(run.gpus for run in waiting)
    assert not waiting


def test_a_wait_ends_at_its_limit_or_on_a_signal_and_writes_nothing(work, box):
    box.set_state(1, "busy")
    assert "after a wait of 1" in start(work, "a", "--gpus", "0,1", "--wait", "1s").end(3).err
    assert (
        start(work, "a", "--gpus", "0,1", "--wait").until("waiting, since GPU 1").stop().json["status"]
        == "stopped"
    )
    assert "there is no GPU 7" in start(work, "a", "--gpus", "1,7", "--wait").end(3).err
    assert "needs 5 idle GPUs" in start(work, "a", "--gpus", "auto:5", "--wait").end(3).err
    assert "devices.wait" in start(work, "a", "--wait", "soon").end(2).err
    assert not (work.path / "a").exists() and not box.touched()


def test_a_queue_holds_up_only_the_runs_that_want_its_gpus(work, box):
    box.set_state(1, "busy")
    first = start(work, "first", "--gpus", "1,3", "--wait").until("waiting")
    assert set(box.plan("--gpus", "auto:1-4")) == {0, 2}
    assert start(work, "other", "--gpus", "0", "--wait").until("writing to").gpus == {0}
    second = start(work, "second", "--gpus", "3", "--wait").until("awaited by another gputrain run")
    suspend([first.process.pid])
    second.until("writing to").stop()
    send([first.process.pid], signal.SIGCONT)
    box.set_state(1, "ok")
    assert first.until("writing to").gpus == {1, 3}


def test_the_load_of_a_program_that_has_ended_makes_no_gpu_busy(work):
    assert Pool(work, ["cooling", "contained"]).plan("--gpus", "auto:1-2") == [0]


def test_an_exclusive_sweep_keeps_off_a_gpu_that_has_become_busy(work, box):
    config = tiny(train={"epochs": 200, "precision": "fp32"}, devices={"exclusive": True})
    sweep = Run(work, "sweep", config, "--gpus", "2", "--sweep", "train.seed=1,2", command=["sweep"])
    sweep.until("started on GPU 2")
    box.set_state(2, "busy")
    box.set_slow(False)
    assert sweep.until("the runs wait or go elsewhere, since GPU 2").log.read_text().count("started on") == 1
    box.set_state(2, "ok")
    assert [run["status"] for run in sweep.end(0).json["runs"]] == 2 * ["completed"]


def test_a_run_that_is_moved_ten_times_ends_like_an_unbroken_one(work, box):
    config = experiment(PLAIN, max_steps=400, validate_every="50 steps", precision="fp32")
    config["optimizer"] = {"name": "sgd", "lr": 0.02, "momentum": 0.9}
    run = Run(work, "run", config, "--gpus", "0,1").until("writing to")
    moves = [[1], [2, 1], [3, 0, 1], [0], [1], [0, 1, 3], [2], [2, 3], [3, 2, 0], [1, 2]]
    answers = []
    for gpus in moves:
        answers.append(work.command("move", "run", "--gpus", ",".join(map(str, gpus)), "--json").json)
        assert {gpu for gpu, claimants in enumerate(box.claimants()) if claimants} == set(gpus)
    box.set_slow(False)
    result = run.end(0)
    assert result.json["gpu_changes"] == answers and [answer["gpus"] for answer in answers] == moves
    steps = [answer["step"] for answer in answers]
    assert steps == sorted(steps) and steps[-1] > steps[0] and result.json["restarts"] == 0
    unbroken = work.train(config)
    for name, tensor in unbroken.weights.items():
        np.testing.assert_allclose(result.weights[name], tensor, atol=1e-5)
    assert [line["step"] for line in record_of(run.folder)] == [
        line["step"] for line in record_of(unbroken.folder)
    ]
    assert not list(run.folder.glob(".move*"))
    # A resume must not go back to a GPU that was handed over.
    plan = work.command("--config", "run/config.yaml", "--dry-run", "--json").json
    assert [rank["index"] for rank in plan["ranks"]] == moves[-1]


def test_a_move_that_cannot_be_made_leaves_the_run_alone(work, box):
    start(work, "other", "--gpus", "1", "--set", "devices.exclusive=true").until("writing to")
    work.env["CUDA_VISIBLE_DEVICES"] = ",".join(box.uuids[:3])
    run = Run(work, "run", endless(precision="fp32", batch_size=1), "--gpus", "0").until("writing to")
    del work.env["CUDA_VISIBLE_DEVICES"]
    for gpus, code, cause in [
        ("3", 3, "hidden by CUDA_VISIBLE_DEVICES"),
        ("1", 3, "held exclusively"),
        ("0,2", 2, "too few for 2 ranks"),
        ("first", 2, "does not name a GPU"),
        ("", 2, "does not name a GPU"),
    ]:
        assert cause in work.command("move", "run", "--gpus", gpus, code=code).err
    assert [len(claimants) for claimants in box.claimants()] == [1, 1, 0, 0]
    assert run.stop().json["resumed_from_step"] is None
    assert "--resume --output run --gpus 2" in work.command("move", "run", "--gpus", 2, code=2).err
    start(work, "unsaved", "--gpus", "0", "--set", "output.save=false").until("writing to")
    assert "needs a checkpoint" in work.command("move", "unsaved", "--gpus", 2, code=2).err


def test_only_who_may_write_the_folder_can_move_a_run(work, box):
    run = start(work, "run", "--gpus", "0").until("writing to")
    wait_until(lambda: box.touched())
    run.folder.chmod(0o555)
    # Root may write anywhere, unless it gives that power up.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    assert "only who may write" in work.command("move", "run", "--gpus", 1, code=2, prefix=prefix).err
    run.folder.chmod(0o755)
    assert box.touched() == {0}


@pytest.mark.parametrize(
    "data", [{"format": "text", "train": "a.txt", "tokenizer": "bytes"}, {"format": "synthetic"}]
)
def test_a_plan_says_whether_the_model_fits(work, data):
    def dry_run(model, *flags):
        config = work.config({"model": model, "data": data})
        inventory = ROOT / "tests/inventories/display-card-first.json"
        return work.command("--config", config, "--dry-run", "--json", "--inventory", inventory, *flags).json

    def misfits(plan):
        return [warning for warning in plan["warnings"] if "does not fit" in warning]

    assert "GPU 0" in misfits(dry_run("qwen3", "--gpus", 0))[0]
    plan = dry_run("gpt2", "--gpus", 1, "--set", "data.context=256")
    # The weights, their copy in bf16, the gradients and two moments take 18 bytes a parameter.
    assert not misfits(plan) and 1280 < plan["ranks"][0]["needed_mib"] - 124e6 * 18 / 2**20 < 3000


def test_a_runs_own_load_does_not_keep_it_from_moving(work, box):
    run = start(work, "run", "--gpus", "auto:4", "--set", "devices.shares=auto").until("writing to")
    for gpu in range(4):
        box.set_state(gpu, "contained")
    assert len(work.command("move", "run", "--gpus", "auto:2", "--json").json["gpus"]) == 2
    run.stop()
    assert "shares: auto" in (run.folder / "config.yaml").read_text()


def test_a_run_does_not_move_to_gpus_that_would_end_it(work):
    Pool(work, ["ok", "ok", "lost", "hung"]).set_slow(True)
    run = start(work, "run", "--gpus", "0", "--set", "train.timeout=3s").until("writing to")
    assert "GPU of the machine is lost" in work.command("move", "run", "--gpus", "0,1", code=3).err
    assert "a trial of it hung" in work.command("move", "run", "--gpus", "3", code=3).err
    assert run.stop().json["gpu_changes"] == []


def test_a_move_is_planned_again_if_a_gpu_fails_meanwhile(work, box):
    run = start(work, "run", "--gpus", "0,1", "--max-restarts", 1).until("epoch")
    workers = [pid for pid in children_of(run.process.pid) if "work" in name_of(pid)]
    suspend(workers)
    move = work.start("move", "run", "--gpus", "1,2")
    wait_until(lambda: box.claimants()[2])
    box.set_state(1, "lost")
    send(workers, signal.SIGKILL)
    assert "GPU is lost" in move.communicate(timeout=60)[1] and not box.claimants()[2]
    assert [change["gpus"] for change in run.until("going on with").stop().json["gpu_changes"]] == [[0]]


def test_a_sweep_does_not_take_back_a_gpu_that_it_has_left_to_another_run(work, box):
    flags = ["--gpus", "auto:2", "--exclude", "0,1", "--sweep", "train.max_steps=2,100000"]
    config = tiny(train={"precision": "fp32", "epochs": 10**8})
    sweep = Run(work, "sweep", config, *flags, command=["sweep"]).until("completed")
    wait_until(lambda: sum(map(bool, box.claimants())) == 1)
    other = start(work, "other", "--gpus", "auto", "--exclude", "0,1").until("writing to")
    (held,) = {2, 3} - other.gpus
    box.set_state(held, "lost")
    send(children_of(sweep.process.pid), signal.SIGKILL)
    assert sweep.until("the runs wait").log.read_text().count("started on") == 2
    other.stop()
    wait_until(lambda: sweep.log.read_text().count("started on") == 3)


def test_a_dry_run_says_that_it_would_wait(work):
    plan = work.command(*Pool(work, ["busy"]).arguments, "--gpus", 0, "--wait", "--dry-run", "--json").json
    assert plan["ranks"][0]["index"] == 0 and "would wait, since GPU 0" in plan["warnings"][0]
