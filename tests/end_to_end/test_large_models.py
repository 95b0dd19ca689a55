"""Sharded and offloaded weights hold a model that no one card holds, and change no result."""

import contextlib
import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from conftest import ROOT, relative_l2, tiny
from running import Live, as_if_killed_after, assert_identical, load_checkpoint, peak_kib, resume
from stand_in import Pool
from test_scale import assert_alike

# The vocabulary has spare rows, and the products' weights are large enough to be fetched.
LLAMA = {"hidden_size": 512, "intermediate_size": 520, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA |= {"num_key_value_heads": 2, "vocab_size": 4099, "tie_word_embeddings": True}
ALL = {"shard_weights": True, "offload": True, "recompute": True}


def language_model(lora=None, freeze=(), **train):
    """Its validation set has two samples."""
    return tiny(
        model={"name": "llama", "options": LLAMA, "lora": lora, "freeze": list(freeze)},
        data={"format": "synthetic", "context": 8, "samples": 50, "val_fraction": 0.04},
        train={"batch_size": 24, "max_steps": 4, "precision": "fp32", "deterministic": True} | train,
        optimizer={"name": "adamw", "lr": 1e-3, "eps": 1e-3, "weight_decay": 0.01, "clip_norm": 0.5},
        output={"log_every": 1},
    )


@pytest.mark.parametrize(
    ("shares", "model", "train"),
    [
        ([1, 1], {}, {"shard_weights": True, "accumulate": 3}),
        ([8, 3, 1], {"lora": {"rank": 4}}, ALL),
        ([8, 3, 1], {"lora": {"rank": 4}}, {"offload": True}),
        ([2, 1], {}, {"offload": True, "shard_optimizer": True}),
        ([5, 3, 3, 1], {"freeze": ["model.layers.0"]}, ALL),
    ],
    ids=["sharded", "adapter", "shared_base", "offloaded", "partly_frozen"],
)
def test_a_language_model_gives_one_ranks_result(work, ranks, shares, model, train):
    alone = work.train(language_model(**model, ema=0.7), *ranks(1))
    flags = [*ranks(len(shares)), "--set", f"devices.shares={shares}"]
    run = work.train(language_model(**model, **{"ema": 0.7, "accumulate": 2} | train), *flags)
    assert run.json["val_samples"] == 2
    assert_alike(run, alone, 1e-4)


@pytest.mark.parametrize(
    ("is_tied", "passes", "shards"), [(True, 1, True), (True, 2, False), (False, 1, False), (False, 2, True)]
)
def test_an_embedding_whose_rows_are_exchanged_gives_one_ranks_result(work, ranks, is_tied, passes, shards):
    config = language_model(accumulate=passes, shard_optimizer=shards)
    config["model"]["options"] = LLAMA | {"hidden_size": 32, "tie_word_embeddings": is_tied}
    run = work.train(config, *ranks(3), "--set", "devices.shares=[8, 3, 1]")
    assert_alike(run, work.train(config, *ranks(1)), 1e-4)


@pytest.mark.parametrize(
    ("precision", "lora"), [("bf16", None), ("bf16", {"rank": 16}), ("fp8", {"rank": 16})]
)
def test_offloading_changes_no_bit_on_a_gpu(work, gpu, precision, lora):
    if precision == "fp8" and float(gpu["compute_capability"]) < 8.9:
        pytest.skip("needs a GPU with fp8")
    config = language_model(lora, precision=precision)
    config["data"]["context"] = 64
    config["model"]["options"] = LLAMA | {"intermediate_size": 768}
    config["optimizer"].pop("clip_norm")
    runs = [work.train(config, "--gpus", gpu["uuid"], "--set", f"train.offload={x}") for x in (False, True)]
    assert_identical(runs[1].folder, runs[0].folder)


def test_sharded_weights_in_bf16_give_the_bits_of_whole_ones(work, gpu_ranks):
    """Two ranks add in the same order, however the values are divided."""
    config = language_model(precision="bf16", exchange="bf16", ema=0.7, recompute=True)
    config["optimizer"].pop("clip_norm")
    config["data"]["context"] = 256  # With this many tokens, both runs sum the embedding's whole gradient.
    sharded = work.train(config, *gpu_ranks(2), "--set", "train.shard_weights=true")
    assert_alike(sharded, work.train(config, *gpu_ranks(2)), 1e-12)


def test_such_a_run_resumes_on_other_ranks_with_neither_option(work, ranks):
    config = language_model(ema=0.7, max_steps=2)
    reference = work.train(config, *ranks(1), "--set", "train.max_steps=6")
    config["train"] |= ALL
    folder = work.train(config, *ranks(3)).folder
    for steps, count, is_on in (4, 2, False), (6, 2, True):
        changes = {"max_steps": steps, "shard_weights": is_on, "offload": is_on}
        flags = [word for key, value in changes.items() for word in ("--set", f"train.{key}={value}")]
        resume(work, *ranks(count), *flags, folder=folder)
    ours = load_checkpoint(folder)
    for name, expected in load_checkpoint(reference.folder).items():
        assert name.startswith("best/") or relative_l2(ours[name], expected) < 1e-4, name


def test_streamed_saves_write_the_same_files(work):
    config = language_model(freeze=["model.layers.0"], ema=0.7, validate_every="1 step", shard_weights=True)
    config["optimizer"]["lr"] = 0.03  # The validation loss soon rises, so the best weights are not the last.
    config["output"] |= {"checkpoint_every": "1 step", "keep": 9}
    copied = work.train(config, "--cpu", 2)
    assert copied.json["best_step"] < 3
    little_memory = {"SLURM_MEM_PER_NODE": "64"}
    streamed = work.train(config, "--cpu", 2, env=little_memory).folder
    as_if_killed_after(shutil.copytree(streamed, work.path / "run"), 3)
    work.command("--resume", "--output", "run", "--cpu", 2, env=little_memory)
    for folder in streamed, work.path / "run":
        assert_identical(folder, copied.folder)


def test_eval_and_generate_offload_without_a_change(work, ranks):
    (work.path / "a.txt").write_text(40 * "one two three four five six seven\n")
    config = language_model()
    config["model"]["options"] = LLAMA | {"vocab_size": 512}
    config["data"] = {"format": "text", "train": "a.txt", "val": "b.txt", "tokenizer": "bytes", "context": 16}
    (work.path / "b.txt").write_text(5 * "seven six five four three two one\n")
    run = work.train(config, *ranks(1)).folder
    for command in (
        ["eval", run, *ranks(2), "--json"],
        ["generate", run, "--prompt", "one", "--max-tokens", 9, *ranks(1)],
    ):
        plain, offloaded = (work.command(*command, "--set", f"train.offload={x}").out for x in (False, True))
        assert offloaded == plain


def test_a_model_larger_than_the_limit_trains_evaluates_and_generates(work, gpu):
    (work.path / "a.txt").write_text((ROOT / "README.md").read_text())
    config = language_model({"rank": 4}, precision="auto", batch_size=4)
    # Its weights take 400 MiB in 16 bits.
    config["model"]["options"] = LLAMA | {
        "hidden_size": 1024,
        "num_attention_heads": 8,
        "intermediate_size": 4096,
    }
    config["model"]["options"] |= {"num_hidden_layers": 14, "vocab_size": 512}
    config["data"] = {"format": "text", "train": "a.txt", "tokenizer": "bytes", "context": 32}
    roomy = ["--gpus", gpu["uuid"]]
    limited = [*roomy, "--set", "devices.memory_limit=1536MiB"]
    run = work.train(config, *limited)
    assert "train.offload, to fit in memory" in run.err
    assert work.command("eval", run.folder, *limited, "--json").json["loss"] == pytest.approx(
        run.json["best"]["val_loss"], rel=1e-3
    )
    generate = ["generate", run.folder, "--prompt", "one", "--max-tokens", 9]
    assert work.command(*generate, *limited).out == work.command(*generate, *roomy).out
    assert "out of memory" in work.command(*generate, *limited, "--set", "train.offload=false", code=1).err


@pytest.mark.soak
def test_a_thousand_steps_with_gradients_in_bf16_end_like_those_in_fp32(work, gpu_ranks):
    sources = sorted([*ROOT.glob("nn/**/*.?pp"), *ROOT.glob("runtime/**/*.?pp")])
    (work.path / "a.txt").write_text("".join(file.read_text() for file in sources))
    options = {
        "hidden_size": 256,
        "intermediate_size": 704,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "vocab_size": 512,
    }
    config = {
        "model": {"name": "llama", "options": options},
        "data": {
            "format": "text",
            "train": "a.txt",
            "tokenizer": "bytes",
            "context": 128,
            "allow_overlap": True,
        },
        "train": {"batch_size": 16, "max_steps": 1000, "validate_every": "1000 steps"},
        "optimizer": {"lr": 3e-4, "clip_norm": 1},
        "schedule": {"name": "cosine", "warmup_steps": 100},
    }
    chosen, wide = (
        work.train(config, *gpu_ranks(2), "--set", f"train.exchange={x}") for x in ("auto", "fp32")
    )
    if "travel in bf16" not in chosen.err:
        pytest.skip("needs a link that is too slow for fp32")
    print("validation loss in bf16 and fp32:", chosen.json["val_loss"], wide.json["val_loss"])
    assert chosen.json["val_loss"] == pytest.approx(wide.json["val_loss"], rel=0.005)


def test_a_nodes_ranks_share_one_copy_of_an_offloaded_base(work):
    config = language_model({"rank": 4}, offload=True, max_steps=10**6, epochs=10**6, validate_every="1 step")
    live = Live(work, config, "--cpu", 3).until()
    maps = [Path(f"/proc/{pid}/maps").read_text() for pid in live.workers]
    live.stop()
    names = [re.findall(r"gputrain-offload-\w+", text) for text in maps]
    assert len(names) == 3 and len(names[0]) == 1 and names[0] == names[1] == names[2]


def qwen3(layers, width, inner, heads, lora=None):
    options = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner}
    options |= {"num_attention_heads": heads, "num_key_value_heads": 8, "head_dim": 128}
    options |= {"vocab_size": 151936, "tie_word_embeddings": False}
    return {
        "model": {"name": "qwen3", "options": options, "lora": lora},
        "data": {"format": "synthetic", "context": 2048, "samples": 64},
    }


QWEN3_8B, QWEN3_32B = (36, 4096, 12288, 32), (64, 5120, 25600, 64)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("shape", "lora", "gpus", "gib", "chosen"),
    [
        (QWEN3_8B, None, 4, 48, {"shard_weights"}),
        (QWEN3_8B, None, 4, 24, {"shard_weights", "offload"}),
        (QWEN3_8B, {"rank": 16}, 1, 8, {"offload"}),
        (QWEN3_32B, {"rank": 16}, 1, 24, {"offload"}),
        (QWEN3_32B, {"rank": 16}, 4, 24, {"shard_weights"}),
    ],
)
def test_auto_finds_the_settings_for_large_models(work, shape, lora, gpus, gib, chosen):
    config = work.config(qwen3(*shape, lora) | {"devices": {"memory_limit": f"{gib}GiB"}})
    inventory = json.loads((ROOT / "tests/inventories/too-old.json").read_text())
    card = inventory["gpus"][0] | {"compute_capability": "9.0", "memory_mib": 81559, "free_mib": 81000}
    inventory["driver"] = "999.0"
    inventory["gpus"] = [
        card | {"index": i, "cuda_ordinal": i, "uuid": f"GPU-{i}", "pci": f"0000:0{i}:00.0"} for i in range(4)
    ]
    (work.path / "machine.json").write_text(json.dumps(inventory))
    flags = ["--inventory", "machine.json", "--gpus", f"0-{gpus - 1}"]
    memory = work.command("model", "--config", config, "--json", *flags).json["memory"]
    assert memory["fits"] and {key for key in ("shard_weights", "offload") if memory[key]} == chosen


def wide(**train):
    layers = ["flatten", *6 * [{"linear": 1024}], {"linear": "auto"}]
    return tiny(
        model={"layers": layers}, train={"max_steps": 3, "precision": "fp32", "batch_size": 8} | train
    )


@pytest.mark.parametrize(("gpus", "key"), [("0-3", "shard_weights"), ("0", "offload")])
def test_a_run_fetches_its_weights_if_nothing_else_fits(work, gpus, key):
    Pool(work)
    roomy = work.train(wide(), "--gpus", gpus)
    tight = work.train(wide(), "--gpus", gpus, "--set", "devices.memory_limit=1328MiB")
    assert f"each batch takes 1 pass and train.{key}, to fit in memory" in tight.err
    assert json.loads((tight.folder / "plan.json").read_text())[key]
    assert yaml.safe_load((tight.folder / "config.yaml").read_text())["train"][key] == "auto"
    assert all(np.allclose(tight.weights[name], values, atol=1e-5) for name, values in roomy.weights.items())


def test_auto_takes_gpus_on_which_only_fetched_weights_fit(work):
    Pool(work)
    run = work.train(wide(), "--gpus", "auto", "--set", "devices.memory_limit=1328MiB")
    assert "train.offload, to fit in memory" in run.err


def test_cpu_ranks_fit_the_memory_that_slurm_grants(work):
    config = language_model(batch_size=16, max_steps=2)
    config["model"]["options"] = LLAMA | {"hidden_size": 32, "vocab_size": 256}
    config["data"]["context"] = 512
    needed = work.command("model", "--config", work.config(config), "--cpu", 2, "--json").json["memory"]
    limit = {"SLURM_MEM_PER_NODE": str(needed["bytes"] >> 20)}
    tight = work.train(config, "--cpu", 2, env=limit)
    assert re.search(r"each batch takes [2-8] passes, to fit in memory", tight.err)
    assert_alike(tight, work.train(config, "--cpu", 2), 1e-4)


def test_a_run_that_cannot_fit_says_what_would_before_it_starts(work):
    pool = Pool(work)
    limit = ["--set", "devices.memory_limit=1328MiB"]
    refused = work.train(wide(), "--gpus", 0, *limit, code=1, env={"SLURM_MEM_PER_NODE": "32"})
    assert "of host memory" in refused.err and not refused.folder.exists() and not pool.touched()
    count = int(re.search(r"it fits with (\d) such GPUs", refused.err)[1])
    without_offload = [*limit, "--set", "train.offload=false"]
    work.train(wide(), "--gpus", f"auto:{count}", *without_offload)
    message = work.train(wide(), "--gpus", "0,1", *without_offload, code=1).err
    assert "--set train.offload=true" in message


def test_a_restart_offloads_only_what_the_host_can_hold(work):
    pool = Pool(work)
    flags = ["--gpus", "0-3", "--set", "devices.memory_limit=1328MiB", "--max-restarts", 1]
    pool.set_fault(3, "dies", 2)
    run = work.train(wide(), *flags, env={"SLURM_MEM_PER_NODE": "32"})
    assert re.search(r"each batch now takes .* and train.shard_weights\n", run.err)


def test_the_gpus_that_are_advised_leave_a_batch_norm_enough_samples(work):
    Pool(work)
    config = wide(batch_size=4) | {"devices": {"memory_limit": "1290MiB"}}
    config["model"]["layers"] = ["flatten", *6 * [{"linear": 1024}, "batch_norm"], {"linear": "auto"}]
    assert not re.search(r"\d such GPUs\n", work.train(config, "--gpus", 0, code=1).err)


def test_a_rank_takes_part_in_a_fetch_that_only_another_needs(work):
    """Only the larger share is worth padding, so its backward pass reads a copy of the frozen weight."""
    Pool(work)
    layers = ["flatten", *({"linear": width} for width in (64, 1024, 1001, "auto"))]
    config = wide(batch_size=400, accumulate=2, timeout="20s")
    config |= {"model": {"layers": layers, "freeze": ["3"]}}
    config["data"]["samples"] = 1000
    flags = ["--set", "devices.shares=[3, 1]", "--set", "train.shard_weights=true"]
    assert_alike(work.train(config, "--gpus", "0,1", *flags), work.train(config, "--gpus", 0), 1e-3)


def test_a_context_that_would_fit_is_named(work):
    Pool(work)
    config = language_model(batch_size=1) | {"devices": {"memory_limit": "1500MiB"}}
    config["data"]["context"] = 16384
    config["model"]["options"] = LLAMA | {"max_position_embeddings": 16384}
    context = int(re.search(r"data.context=(\d+)", work.train(config, "--gpus", 0, code=1).err)[1])
    for length, fits in (context, True), (2 * context, False):
        flags = ["--config", work.config(config), "--gpus", 0, "--set", f"data.context={length}", "--json"]
        assert work.command("model", *flags).json["memory"]["fits"] == fits


@pytest.mark.soak
@pytest.mark.whole_gpu
def test_four_ranks_take_what_the_plan_says_and_save_in_little_memory(work, gpu):
    config = yaml.safe_load((ROOT / "configs/bench/llama_1b.yaml").read_text())
    config["train"] = {"max_steps": 2, "batch_size": 4, "shard_weights": True, "recompute": True}
    config |= {"output": {}, "devices": {"gpus": [gpu["uuid"]], "ranks_per_gpu": 4}}
    plan = work.command("--config", work.config(config), "--dry-run", "--json").json
    # A copy of the weights and the moments would take 14 GiB.
    live = Live(work, config, env={"SLURM_MEM_PER_NODE": "12288"}, pipesize=1 << 16).until("writing to")
    peaks = {}
    while live.launcher.poll() is None:
        with contextlib.suppress(OSError, TypeError):  # A worker may end while it is read.
            peaks |= {pid: peak_kib([pid]) for pid in live.workers}
        time.sleep(0.05)
    planned, taken = sum(rank["needed_mib"] for rank in plan["ranks"]), live.end(0).json["peak_device_mib"]
    print("MiB planned:", planned, "taken:", taken, "KiB on the host:", peaks)
    assert taken == pytest.approx(planned, rel=0.1)
    assert len(peaks) == 4 and max(peaks.values()) < 4 << 20
    assert next(live.folder.glob("checkpoints/*.safetensors")).stat().st_size > 12e9
