"""What `auto` turns on so that a step fits, on the stand-in's GPUs."""

import json

import pytest
import yaml
from conftest import tiny
from running import assert_identical
from stand_in import Pool

CUDA_MIB = 1280
NO_PAGES = ["--set", "train.shard_weights=false", "--set", "train.offload=false"]
CONV = {"conv": {"channels": 16, "kernel": 3, "padding": 1}}
BLOCK = {"residual": [CONV, "batch_norm", "gelu", CONV, "gelu"]}
DEEP = [CONV, *8 * [BLOCK], "global_avg_pool", "flatten", {"linear": "auto"}]
WIDE = ["flatten", {"linear": 1024}, "relu", {"linear": 1024}, "relu", {"linear": "auto"}]


def recipe(layers, **train):
    defaults = {"batch_size": 16, "max_steps": 4, "precision": "fp32", "deterministic": True}
    return tiny(model={"layers": layers}, data={"shape": [1, 32, 32], "samples": 80}, train=defaults | train)


def memory_of(work, config, *flags):
    return work.command("model", "--config", work.config(config), "--json", *flags).json["memory"]


def limit_between(work, config, key, *flags):
    """Returns flags for a limit under which the step fits only with `key`."""
    off, on = (memory_of(work, config, *flags, "--set", f"train.{key}={x}")["bytes"] for x in (False, True))
    assert off - on > 4 << 20
    return [*flags, "--set", f"devices.memory_limit={CUDA_MIB + ((off + on) >> 21)}MiB"]


def choices_of(run):
    plan = json.loads((run.folder / "plan.json").read_text())
    return {key for key in ("recompute", "shard_optimizer", "shard_weights", "offload") if plan[key]}


@pytest.mark.parametrize(("layers", "key"), [(DEEP, "recompute"), (WIDE, "shard_optimizer")])
def test_a_step_that_does_not_fit_turns_on_what_it_needs(work, layers, key):
    Pool(work)
    config, gpus = recipe(layers), ["--gpus", "0,1"]
    roomy = work.train(config, *gpus)
    assert choices_of(roomy) == set() and "to fit in memory" not in roomy.err

    limited = limit_between(work, config, key, *gpus)
    tight = work.train(config, *limited)
    assert choices_of(tight) == {key}
    assert f"each batch takes 1 pass and train.{key}, to fit in memory" in tight.err
    assert yaml.safe_load((tight.folder / "config.yaml").read_text())["train"][key] == "auto"
    assert_identical(tight.folder, roomy.folder)
    memory = memory_of(work, config, *limited)
    assert memory[key] and memory["fits"]
    assert not memory_of(work, config, *limited, "--set", f"train.{key}=false", *NO_PAGES)["fits"]


def test_passes_come_before_recomputing(work):
    Pool(work)
    limited = limit_between(work, recipe(DEEP), "recompute", "--gpus", "0")
    memory = memory_of(work, recipe(DEEP, accumulate="auto"), *limited)
    assert memory["fits"] and memory["accumulate"] > 1 and not memory["recompute"]


def test_a_restart_recomputes_again_and_so_keeps_what_its_batch_norm_sees(work):
    pool = Pool(work)
    config = recipe(DEEP)
    limited = limit_between(work, config, "recompute", "--gpus", "auto:1")
    unbroken = work.train(config, *limited)
    pool.set_fault(json.loads((unbroken.folder / "plan.json").read_text())["ranks"][0]["index"], "dies", 2)
    restarted = work.train(config, *limited, "--max-restarts", 1)
    assert restarted.json["restarts"] == 1 and choices_of(restarted) == {"recompute"}
    assert_identical(restarted.folder, unbroken.folder)


def test_another_word_is_refused_with_those_that_work(work):
    assert "auto, true or false" in work.train(recipe(WIDE, recompute="blocks"), code=2).err
