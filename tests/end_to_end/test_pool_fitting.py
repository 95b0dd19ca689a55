"""Runs and sweeps that wait for GPUs, lose them or change them keep to those on which they can train."""

import json

import pytest
import yaml
from stand_in import Pool
from test_large_models import LLAMA, language_model, wide
from test_pool_sharing import Run


def for_two_gpus(**train):
    """Its step fits on two GPUs, and not on one."""
    config = wide(**{"offload": False, "max_steps": 6} | train)
    return config | {"devices": {"memory_limit": "1350MiB"}, "output": {"checkpoint_every": "2 steps"}}


def sweep(work, config, *flags, **options):
    return work.command("sweep", "--config", work.config(config), "--output", "sweep", *flags, **options)


@pytest.mark.parametrize("restarts", [0, 2])
def test_a_lane_that_has_lost_a_gpu_leaves_the_runs_that_it_cannot_hold_to_others(work, restarts):
    Pool(work).set_fault(1, "dies", 3)
    flags = ["--gpus", "0-3", "--ranks-per-run", 2, "--max-restarts", restarts, "--json"]
    runs = sweep(work, for_two_gpus(), *flags, "--sweep", "train.seed=1,2,3,4").json["runs"]
    assert [run["status"] for run in runs] == 4 * ["completed"]


def test_runs_that_no_lane_holds_any_more_fail_with_that_cause(work):
    Pool(work).set_fault(1, "dies", 3)
    flags = ["--gpus", "0,1", "--ranks-per-run", 2, "--json", "--sweep", "train.seed=1,2"]
    runs = sweep(work, for_two_gpus(), *flags, code=1).json["runs"]
    assert [run["error"].startswith("out of memory") for run in runs] == [True, True]


def test_a_sweep_with_a_run_that_cannot_fit_starts_none(work):
    pool = Pool(work)
    refused = sweep(work, for_two_gpus(), "--gpus", 0, "--sweep", "train.offload=true,false", code=1)
    assert "this is the run train.offload=false" in refused.err and not pool.touched()


def test_a_sweep_trains_no_more_runs_at_a_time_than_the_hosts_memory_holds(work):
    """Each run offloads 60 MiB."""
    Pool(work)
    flags = ["--gpus", "0-3", "--sweep", "train.seed=1,2,3", "--overwrite"]
    for mib, at_once in (100, 1), (150, 2), (300, 3):
        done = sweep(work, for_two_gpus(offload=True), *flags, env={"SLURM_MEM_PER_NODE": str(mib)})
        assert f"3 runs, {at_once} at a time" in done.err


def test_a_lane_that_had_no_turn_takes_over_from_those_that_fail(work):
    pool = Pool(work)
    for gpu in 0, 1, 2:
        pool.set_fault(gpu, "dies", 3)
    flags = ["--gpus", "0-3", "--sweep", "train.seed=1,2", "--json"]
    done = sweep(work, for_two_gpus(offload=True), *flags, env={"SLURM_MEM_PER_NODE": "100"})
    assert "1 at a time" in done.err and [run["status"] for run in done.json["runs"]] == 2 * ["completed"]


def test_cpu_runs_that_share_a_limit_on_memory_keep_the_passes_of_a_single_run(work):
    config = language_model(batch_size=8, max_steps=1)
    config["model"]["options"] = LLAMA | {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 300}
    config["data"]["context"] = 512
    limit = {"SLURM_MEM_PER_NODE": "100"}
    alone = work.train(config, "--cpu", 1, env=limit).folder
    done = sweep(work, config, "--cpu", 3, "--sweep", "train.seed=1,2,3", "--json", env=limit)
    assert "3 runs, 1 at a time" in done.err
    folders = [alone, *(work.path / run["folder"] for run in done.json["runs"])]
    passes = [yaml.safe_load((path / "config.yaml").read_text())["train"]["accumulate"] for path in folders]
    assert passes == 4 * passes[:1]


@pytest.mark.parametrize("gpus", ["0,1", "1,0"])
def test_a_lane_that_refuses_a_run_leaves_it_to_larger_gpus(work, gpus):
    Pool(work, ["ok", "small"])
    flags = ["--gpus", gpus, "--set", "devices.memory_limit=50%", "--sweep", "train.seed=1,2,3", "--json"]
    assert [run["status"] for run in sweep(work, wide(), *flags).json["runs"]] == 3 * ["completed"]


def test_a_crash_stays_the_error_of_a_run_that_the_other_lanes_refuse(work):
    Pool(work, ["ok", "small"]).set_fault(0, "crashes", 2)
    flags = ["--gpus", "0,1", "--set", "devices.memory_limit=50%", "--sweep", "train.seed=1,2", "--json"]
    runs = sweep(work, wide(), *flags, code=1).json["runs"]
    assert [run["error"].startswith("CUDA failed") for run in runs] == [True, True]


def test_a_range_takes_several_small_gpus_if_there_are_too_few_large_ones(work):
    pool = Pool(work, ["ok", "small", "small", "small"])
    flags = ["--gpus", "auto:1-4", "--ranks-per-run", 2, "--set", "devices.memory_limit=65%", "--json"]
    runs = sweep(work, wide(), *flags, "--sweep", "train.seed=1,2").json["runs"]
    assert [run["status"] for run in runs] == 2 * ["completed"] and len(pool.touched()) == 4


def test_a_restart_on_too_few_gpus_ends_with_what_would_fit(work):
    Pool(work).set_fault(1, "dies", 5)
    failed = work.train(for_two_gpus(), "--gpus", "0,1", "--max-restarts", 1, code=1)
    assert "it fits with" in failed.err and "gputrain --resume" in failed.err
    assert "going on with" not in failed.err


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["--gpus", "0,1", "--set", "model.freeze=[nope]"], 2, "model.freeze"),
        (["--gpus", "0,1", "--set", "train.batch_size=1"], 2, "too few for 2 ranks"),
        (["--gpus", 1], 1, "out of memory"),
        (["sweep", "--gpus", "0,1", "--ranks-per-run", 2, "--sweep", "optimizer.lr=0.1,banana"], 2, "banana"),
    ],
)
def test_a_mistake_is_refused_before_the_wait(work, flags, code, cause):
    Pool(work).set_state(1, "busy")
    refused = work.command(*flags, "--config", work.config(for_two_gpus()), "--wait", "20s", code=code)
    assert cause in refused.err and "waiting" not in refused.err


def test_a_range_takes_no_more_gpus_than_the_batch_allows(work):
    Pool(work)
    flags = ["--config", work.config(wide(batch_size=3)), "--gpus", "auto:1-4", "--json"]
    for dry_run in [], ["--dry-run"]:
        assert work.command(*flags, *dry_run).json["world_size"] == 3


def test_a_range_that_needs_two_gpus_keeps_its_place_in_the_queue_when_one_is_idle(work):
    pool = Pool(work)
    for gpu in range(4):
        pool.set_state(gpu, "busy")
    first = Run(work, "first", for_two_gpus(), "--gpus", "auto:1-4", "--wait").until("needs 2 idle GPUs")
    pool.set_state(3, "ok")
    assert "awaited by another" in work.train(wide(), "--gpus", 3, "--wait", "2s", code=3).err
    pool.set_state(0, "ok")
    first.end(0)


def test_a_move_to_auto_keeps_to_gpus_that_hold_the_step(work):
    Pool(work, ["ok", "ok", "small", "small"]).set_slow(True)
    config = for_two_gpus(max_steps=10**6, epochs=10**6) | {"devices": {"memory_limit": "63%"}}
    run = Run(work, "run", config, "--gpus", 0).until("writing to")
    work.command("move", "run", "--gpus", "auto")
    assert run.gpus == {1}
    run.stop()


@pytest.mark.parametrize("command", [(), ("sweep", "--ranks-per-run", 2, "--sweep", "train.seed=1,2")])
def test_a_range_waits_for_as_many_gpus_as_the_run_needs(work, command):
    pool = Pool(work)
    for gpu in 0, 1, 2:
        pool.set_state(gpu, "busy")
    run = Run(work, "run", for_two_gpus(), "--gpus", "auto:1-4", "--wait", command=command).until("waiting")
    pool.set_state(0, "ok")
    run.end(0)
    assert pool.touched() == {0, 3}


def test_a_range_that_would_need_several_small_gpus_starts_on_one_large_one(work):
    pool = Pool(work, ["small", "busy", "busy", "busy"])
    config = for_two_gpus() | {"devices": {"memory_limit": "66%"}}
    run = Run(work, "run", config, "--gpus", "auto:1-4", "--exclude", 0, "--wait", "20s").until("waiting")
    pool.set_state(3, "ok")
    run.end(0)
    assert pool.touched() == {3}


def test_a_range_goes_on_waiting_for_small_gpus_when_the_large_one_is_lost(work):
    pool = Pool(work, ["small", "small", "busy"])
    pool.set_slow(True)
    other = Run(work, "other", wide(max_steps=10**6, epochs=10**6), "--gpus", "0,1").until("writing to")
    config = for_two_gpus() | {"devices": {"memory_limit": "66%"}}
    run = Run(work, "run", config, "--gpus", "auto:1-3", "--wait", "3s").until("waiting")
    pool.set_state(2, "lost")
    assert "after a wait of" in run.end(3).err
    other.stop()


def test_a_move_to_a_range_takes_no_more_gpus_than_the_batch_allows(work):
    Pool(work).set_slow(True)
    config = wide(batch_size=2, max_steps=10**6, epochs=10**6)
    run = Run(work, "run", config, "--gpus", 0).until("writing to")
    work.command("move", "run", "--gpus", "auto:2-4")
    assert len(run.gpus) == 2
    run.stop()


def test_a_resume_from_the_folder_chooses_its_passes_again(work):
    Pool(work)
    config = language_model(batch_size=8, max_steps=1) | {"devices": {"memory_limit": "1290MiB"}}
    config["model"]["options"] = LLAMA | {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 300}
    config["data"]["context"] = 512
    folder = work.train(config, "--gpus", 0).folder

    def passes_after_resume(steps, *flags):
        work.command("--resume", "--output", folder, "--set", f"train.max_steps={steps}", *flags)
        return yaml.safe_load((folder / "config.yaml").read_text())["train"]["accumulate"]

    assert passes_after_resume(2, "--gpus", "0-3") == 2
    assert passes_after_resume(3, "--gpus", 0) == 8
    assert passes_after_resume(4, "--gpus", "0,1", "--set", "train.accumulate=4") == 4
    assert "accumulate" not in json.loads((folder / "plan.json").read_text())


def test_the_host_memory_that_is_advised_is_enough(work):
    Pool(work)
    config = for_two_gpus(offload=True)
    refused = work.train(config, "--gpus", 0, env={"SLURM_MEM_PER_NODE": "20"}, code=1)
    mib = refused.err.partition(" MiB of host memory")[0].split()[-1]
    work.train(config, "--gpus", 0, env={"SLURM_MEM_PER_NODE": mib})
    work.train(config, "--gpus", 0, env={"SLURM_MEM_PER_NODE": str(int(mib) - 2)}, code=1)
