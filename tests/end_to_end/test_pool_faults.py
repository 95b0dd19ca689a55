"""Runs and sweeps that outlive a failing GPU, on the stand-in's machines."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from conftest import load_file, tiny
from running import PLAIN, checkpoint_steps, experiment, record_of
from stand_in import Pool

STEPS = 40
RESTARTS = ["--max-restarts", 2]


def config(**sections):
    base = experiment(PLAIN, max_steps=STEPS, validate_every="9 steps", timeout="4s", precision="fp32")
    base["output"] |= {"checkpoint_every": "7 steps", "keep": 100}
    base["optimizer"] = {"name": "sgd", "lr": 0.05, "momentum": 0.9}
    return {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}


def assert_like_unbroken(work, folder, **sections):
    unbroken = work.train(config(**sections)).folder
    for name in "model.safetensors", "best.safetensors":
        ours, expected = load_file(folder / name), load_file(unbroken / name)
        for tensor in expected:
            np.testing.assert_allclose(ours[tensor], expected[tensor], atol=2e-6)
    assert [line["step"] for line in record_of(folder)] == [line["step"] for line in record_of(unbroken)]


def outlive(work, fault, gpus, victim, step):
    box = Pool(work)
    box.set_fault(victim, fault, step)
    run = work.train(config(), "--gpus", ",".join(map(str, gpus)), *RESTARTS)
    assert_like_unbroken(work, run.folder)
    assert box.touched() == set(gpus) and run.json["restarts"] == 1
    # Of two ranks that disagree, neither is blamed.
    left = gpus if fault == "corrupts" and len(gpus) == 2 else [gpu for gpu in gpus if gpu != victim]
    changes = [(change["step"], change["gpus"]) for change in run.json["gpu_changes"]]
    assert changes == ([] if left == gpus else [(run.json["resumed_from_step"] or 0, left)])
    assert (run.json["resumed_from_step"] or 0) < step
    assert [rank["index"] for rank in json.loads((run.folder / "plan.json").read_text())["ranks"]] == left


@pytest.mark.parametrize("fault", ["dies", "hangs", "corrupts"])
@pytest.mark.parametrize(("gpus", "victim", "step"), [([0, 1], 1, 25), ([3, 0, 2], 3, 17)])
def test_a_run_goes_on_with_the_gpus_that_work(work, fault, gpus, victim, step):
    outlive(work, fault, gpus, victim, step)


@pytest.mark.soak
@pytest.mark.parametrize("fault", ["dies", "hangs", "corrupts"])
@pytest.mark.parametrize("seed", range(20))
def test_a_fault_at_any_step_is_outlived(work, fault, seed):
    draw = random.Random(f"{fault} {seed}")
    gpus = draw.sample(range(4), draw.choice([2, 3]))
    outlive(work, fault, gpus, draw.choice(gpus), draw.randint(1, STEPS))


@pytest.mark.parametrize("train", [{}, {"ema": 0.9}])
def test_weights_that_the_ranks_disagree_on_are_never_saved(work, train):
    Pool(work).set_fault(0, "corrupts", 16)
    run = work.train(config(train=train), "--gpus", "0-2", code=1)
    assert "the others outvote rank 0 on GPU 0" in run.err and "--resume --output out-1" in run.err
    assert max(checkpoint_steps(run.folder)) <= 14 and not (run.folder / "model.safetensors").exists()
    work.command("--resume", "--output", run.folder, "--gpus", "1,2")
    assert_like_unbroken(work, run.folder, train=train)


def test_auto_takes_a_spare_that_is_allowed_idle_and_sound(work):
    box = Pool(work, ["ok", "hung", "busy", "ok", "ok", "ok", "ok"])
    box.set_fault(4, "dies", 20)
    mask = {"CUDA_VISIBLE_DEVICES": ",".join(box.uuids[:6])}
    run = work.train(config(), "--gpus", "auto:2", "--exclude", 3, *RESTARTS, env=mask)
    assert run.json["gpu_changes"][0]["gpus"] == [5, 0] and box.touched() == {0, 1, 4, 5}
    assert_like_unbroken(work, run.folder)


def test_a_gpu_that_looks_well_is_given_up_when_it_fails_again(work):
    Pool(work).set_fault(1, "crashes", 10)
    sections = {"devices": {"shares": [1, 1, 2]}}
    run = work.train(config(**sections), "--gpus", "0-2", *RESTARTS)
    plan = json.loads((run.folder / "plan.json").read_text())
    assert [(rank["index"], rank["batch"]) for rank in plan["ranks"]] == [(0, 4), (2, 8)]
    assert run.json["restarts"] == 2
    assert_like_unbroken(work, run.folder)


@pytest.mark.parametrize(
    ("gpus", "fewest", "cause"), [("1", 1, "no GPU of the run"), ("1,2", 2, "min_gpus is 2")]
)
def test_with_too_few_gpus_left_the_error_says_how_to_resume(work, gpus, fewest, cause):
    box = Pool(work)
    box.set_fault(1, "dies", 20)
    run = work.train(config(devices={"min_gpus": fewest}), "--gpus", gpus, *RESTARTS, code=1)
    assert all(part in run.err for part in [cause, "GPU is lost", "reboot", "--resume --output out-1 --gpus"])
    assert box.touched() <= {1, 2}


def test_where_a_lost_gpu_keeps_nccl_from_starting_one_gpu_goes_on(work):
    Pool(work).set_fault(1, "dies", 20)
    work.env["STAND_IN_NCCL"] = "strict"
    run = work.train(config(), "--gpus", "0-2", "--max-restarts", 1)
    assert [change["gpus"] for change in run.json["gpu_changes"]] == [[0, 2], [0]]
    assert_like_unbroken(work, run.folder)
    assert "have root drain" in work.train(config(), "--gpus", "0,2", code=1).err


@pytest.mark.parametrize("fault", ["hangs", "errs"])
def test_broken_peer_to_peer_is_found_once_and_avoided(work, fault):
    Pool(work)
    work.env["STAND_IN_NCCL"] = fault
    assert "peer-to-peer" in work.train(config(), "--gpus", "0,1", env={"NCCL_P2P_DISABLE": "0"}, code=1).err
    first = work.train(config(), "--gpus", "0,1")
    assert "starting again without peer-to-peer" in first.err and first.json["restarts"] == 0
    later = work.train(config(), "--gpus", "2,1,0").err
    assert "starting again" not in later and "no-peer-to-peer.txt to try them again" in later
    assert "peer-to-peer" not in work.train(config(), "--gpus", "1,2", env={"STAND_IN_NCCL": ""}).err


def test_a_mask_of_numbers_does_not_slip_past_a_lost_gpu(work):
    box = Pool(work, ["ok", "lost", "ok", "ok"])
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0,1"}
    assert box.plan(env=job | {"CUDA_VISIBLE_DEVICES": "0,1"}) == [0]
    assert box.plan(env=job | {"CUDA_VISIBLE_DEVICES": "2,3"}) == [2, 3]


@pytest.mark.parametrize("victim", [1, 3])
def test_a_run_of_several_tasks_goes_on_even_if_an_agent_has_no_gpu_left(work, victim):
    box = Pool(work)
    box.set_fault(victim, "dies", 20)
    common = ["--config", work.config(config()), "--output", "run", "--json", *RESTARTS, "--nodes", 2]
    common += ["--rendezvous", f"127.0.0.1:{work.reserve_port()}"]
    agent = work.start(*common, "--node-rank", 1, "--gpus", "3", env={"GPUTRAIN_TOKEN": "t" * 32})
    run = work.command(
        *common, "--node-rank", 0, "--gpus", "0,1", env={"GPUTRAIN_TOKEN": "t" * 32}, folder="run"
    )
    assert json.loads(agent.communicate(timeout=60)[0])["gpu_changes"] == run.json["gpu_changes"]
    assert run.json["gpu_changes"][0]["gpus"] == [gpu for gpu in (0, 1, 3) if gpu != victim]
    assert_like_unbroken(work, run.folder)


def sweep(work, *flags, code=0):
    arguments = [
        "--config",
        work.config(config()),
        "--output",
        "sweep",
        "--json",
        "--sweep",
        "train.seed=1,2,3,4",
    ]
    return work.command("sweep", *arguments, *flags, code=code).json["runs"]


@pytest.mark.parametrize(("fault", "flags"), [("dies", []), ("hangs", RESTARTS)])
def test_a_sweep_finishes_on_the_gpus_that_are_left(work, fault, flags):
    box = Pool(work)
    box.set_fault(1, fault, 20)
    runs = sweep(work, "--gpus", "1,2", "--overwrite", *flags)
    assert [run["status"] for run in runs] == 4 * ["completed"] and box.touched() == {1, 2}
    summaries = [json.loads(Path(run["folder"], "summary.json").read_text()) for run in runs]
    assert [summary["resumed_from_step"] is not None for summary in summaries].count(True) == 1
    for run in runs:
        assert_like_unbroken(work, Path(run["folder"]), train={"seed": run["settings"]["train.seed"]})


def test_a_sweep_that_has_lost_all_its_gpus_says_so(work):
    Pool(work).set_fault(1, "dies", 20)
    runs = sweep(work, "--gpus", "1", code=1)
    assert [run["error"].startswith("no GPU of the sweep is left") for run in runs] == 4 * [True]


def test_auto_keeps_to_gpus_on_which_the_step_fits(work):
    box = Pool(work, ["ok", "ok", "small", "small"])
    assert work.train(tiny(train={"precision": "fp32"}), "--gpus", "auto").code == 0 and box.touched() == {3}
    layers = ["flatten", {"linear": 8000}, {"linear": 8000}, {"linear": "auto"}]
    large = work.config(tiny(model={"layers": layers}, train={"precision": "fp32"}))
    described = work.command("model", "--config", large, "--gpus", 3, "--json").json["memory"]
    assert described["offload"]
    launcher = work.start("--config", large, "--gpus", "auto")
    assert launcher.stderr.readline().split()[:4] == ["rank", "0", "GPU", "1"]


def test_a_sweep_keeps_to_gpus_on_which_its_largest_run_fits(work):
    box = Pool(work, ["ok", "ok", "small", "small"])
    layers = ["flatten", {"linear": 2000}, {"linear": 2000}, {"linear": "auto"}]
    large = tiny(
        model={"layers": layers}, train={"precision": "fp32", "max_steps": 2}, output={"save": False}
    )
    flags = ["--gpus", "auto:2", "--set", "devices.memory_limit=65%", "--sweep", "train.seed=1,2,3", "--json"]
    runs = work.command("sweep", "--config", work.config(large), *flags).json["runs"]
    assert [run["status"] for run in runs] == 3 * ["completed"] and box.touched() == {0, 1}


def test_runs_that_crash_on_a_gpu_which_looks_well_are_finished_on_another(work):
    Pool(work).set_fault(1, "crashes", 10)
    for run in sweep(work, "--gpus", "1,2"):
        assert run["status"] == "completed" and not run.get("error")
        assert_like_unbroken(work, Path(run["folder"]), train={"seed": run["settings"]["train.seed"]})
    assert {run["status"] for run in sweep(work, "--gpus", "1", "--overwrite", code=1)} == {"failed"}


def test_the_command_that_an_error_gives_resumes_a_run_with_unequal_shares(work):
    Pool(work).set_fault(1, "dies", 20)
    run = work.train(config(devices={"shares": [1, 1, 2]}), "--gpus", "0-2", code=1)
    work.command(*run.err.split("checkpoint: gputrain")[1].replace("LIST", "0,2").split())
    assert_like_unbroken(work, run.folder)


def test_a_gpu_that_is_lost_before_its_worker_starts_is_outlived(work):
    box = Pool(work, ["ok", "doomed"])
    run = work.train(config(), "--gpus", "0,1", *RESTARTS)
    assert [change["gpus"] for change in run.json["gpu_changes"]] == [[0]] and 0 in box.touched()


def test_a_gpu_that_a_cgroup_denies_is_not_taken_for_lost(work):
    box = Pool(work, ["denied", "ok", "ok", "ok"])
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "1,2", "CUDA_VISIBLE_DEVICES": "0,1"}
    assert box.plan(env=job) == [1, 2] and len(box.plan("--gpus", "auto:1-3")) == 3
