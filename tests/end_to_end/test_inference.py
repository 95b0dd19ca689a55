"""The precision, the batches and the memory of `eval` and `predict`."""

import json
import shutil
import sys

import numpy as np
import pytest
from conftest import relative_l2, tiny
from texts import real_text, save_base

CONV = {"conv": {"channels": 16, "kernel": 3}}
CONVOLUTIONS = [CONV, "batch_norm", "relu", CONV, "gelu", "flatten", {"linear": "auto"}]
PRINTS_PEAK_KIB = """import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(code)"""


def pictures_config(work, **train):
    draw = np.random.default_rng(0)
    files = work.arrays("a", draw.integers(0, 256, (700, 3, 12, 12), np.uint8), draw.integers(0, 5, 700))
    data = {"format": "npy", "train": files, "val_fraction": 0.3}
    return tiny(model={"layers": CONVOLUTIONS}, data=data, train={"epochs": 1, "batch_size": 48} | train)


@pytest.mark.parametrize("train", [{}, {"precision": "fp16", "accumulate": 2}, {"deterministic": True}])
def test_eval_gives_the_figures_of_the_runs_validation(work, ranks, train):
    run = work.train(pictures_config(work, **train), *ranks(1))
    scores = work.command("eval", run.folder, *ranks(1), "--json").json
    assert scores["loss"] == pytest.approx(run.json["val_loss"], rel=1e-6)
    assert scores["accuracy"] == run.json["val_accuracy"]


def test_eval_of_an_adapter_gives_its_runs_loss(work, torch, transformers, ranks):
    save_base(work, torch, transformers, "qwen3")
    (work.path / "a.txt").write_text(real_text(20_000))
    config = {
        "model": {"from": "base", "lora": 8},
        "data": {"format": "text", "train": "a.txt", "context": 64, "val_fraction": 0.3},
        "train": {"max_steps": 3, "batch_size": 4},
    }
    run = work.train(config, *ranks(1))
    scores = work.command("eval", run.folder, *ranks(1), "--json").json
    assert scores["loss"] == pytest.approx(run.json["val_loss"], rel=1e-6)


def test_a_gpu_predicts_in_the_runs_precision_unless_told_otherwise(work, gpu):
    on_gpu = ["--gpus", gpu["uuid"]]

    def predict(model, *flags):
        work.command("predict", model, "a-x.npy", "--output", "p.npy", *flags)
        return np.load(work.path / "p.npy")

    run = work.train(pictures_config(work), *on_gpu)
    moved = (run.folder / "model.safetensors").rename(work.path / "moved.safetensors")
    exact = predict(moved, "--cpu", 1)
    assert (predict(moved, *on_gpu) == predict(moved, *on_gpu, "--set", "train.precision=bf16")).all()
    assert 1e-4 < relative_l2(predict(moved, *on_gpu), exact) < 2e-2
    assert relative_l2(predict(moved, *on_gpu, "--set", "train.precision=fp32"), exact) < 1e-5
    run = work.train(pictures_config(work))
    assert relative_l2(predict(run.folder, *on_gpu), predict(run.folder, "--cpu", 1)) < 1e-5


def test_another_programs_summary_beside_the_weights_is_ignored(work):
    config = pictures_config(work)
    run = work.train(config)
    (work.path / "elsewhere").mkdir()
    weights = shutil.copy(run.folder / "best.safetensors", work.path / "elsewhere")
    (work.path / "elsewhere" / "summary.json").write_text(json.dumps(["word"] * 300_000))
    scores = work.command("eval", weights, "--data", work.config(config), "--json", "--cpu", 1).json
    assert scores["loss"] == pytest.approx(run.json["val_loss"], rel=1e-5)


@pytest.mark.unsanitized
def test_a_large_array_is_read_a_batch_at_a_time(work, ranks):
    draw = np.random.default_rng(0)
    few = draw.normal(size=(50, 4096)).astype(np.float32)
    labels = draw.integers(0, 3, 50)
    data = {"format": "npy", "train": work.arrays("few", few, labels)}
    run = work.train(tiny(data=data))
    copies = 500
    work.arrays("many", np.tile(few, (copies, 1)), np.tile(labels, copies))

    def run_on(name, *flags, code=0):
        predict = ["predict", run.folder, f"{name}-x.npy", "--output", f"{name}.npy", *flags]
        result = work.command(*predict, prefix=[sys.executable, "-S", "-c", PRINTS_PEAK_KIB], code=code)
        return result.err

    few_kib, many_kib = (int(run_on(name, *ranks(2)).split()[-1]) for name in ("few", "many"))
    # A GPU takes larger batches, of which the host holds four.
    assert ranks(1)[0] != "--cpu" or (many_kib - few_kib) << 10 < copies * few.nbytes / 3
    expected = np.tile(np.load(work.path / "few.npy"), (copies, 1))
    assert np.load(work.path / "many.npy") == pytest.approx(expected, abs=1e-4)
    few_scores, many_scores = (
        work.command(
            "eval", run.folder, "--data", f"{x}-x.npy", "--targets", f"{x}-y.npy", "--json", *ranks(1)
        )
        for x in ("few", "many")
    )
    assert many_scores.json["loss"] == pytest.approx(few_scores.json["loss"], rel=1e-5)
    from_pipe = ["bash", "-c", '"$@" --targets <(cat many-y.npy)', "bash"]
    piped = work.command("eval", run.folder, "--data", "many-x.npy", "--json", *ranks(1), prefix=from_pipe)
    assert piped.json["loss"] == pytest.approx(few_scores.json["loss"], rel=1e-5)

    np.load(work.path / "many-x.npy", "r+")[20_000, 7] = np.nan
    assert "many-x.npy: sample 20000 holds nan" in run_on("many", *ranks(2), code=2)
    assert np.load(work.path / "many.npy") == pytest.approx(expected, abs=1e-4)
