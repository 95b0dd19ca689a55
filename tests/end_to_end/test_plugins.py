"""The plugin of examples/plugin, against the same layer and loss in PyTorch."""

import json
import shutil

import numpy as np
import pytest
from conftest import BUILD, relative_l2, tiny
from running import as_if_killed_after, assert_identical, resume

SNAKE = BUILD / "libsnake.so"
NAMED = ["--set", f"model.plugins={SNAKE}"]


@pytest.fixture
def recipe(work):
    random = np.random.default_rng(0)
    files = work.arrays(
        "a", random.normal(size=(21, 4)).astype(np.float32), random.normal(0, 2, (21, 2)).astype(np.float32)
    )
    return {
        "model": {"plugins": [str(SNAKE)], "layers": [{"linear": 9}, {"snake": 0.7}, {"linear": "auto"}]},
        "data": {
            "format": "npy",
            "train": files,
            "val": files,
            "normalize": "none",
            "normalize_targets": "none",
        },
        "train": {
            "epochs": 10,
            "batch_size": 21,
            "loss": "huber",
            "precision": "fp32",
            "deterministic": True,
        },
        "optimizer": {"name": "sgd", "lr": 0.2},
        "output": {"log_every": 1, "checkpoint_every": "3 steps", "keep": 9},
    }


def test_two_ranks_train_as_pytorch_does(work, torch, ranks, recipe):
    flags = ranks(2)
    start = work.train(recipe, "--set", "optimizer.lr=0").weights
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in start.items()}
    inputs, targets = (torch.from_numpy(np.load(work.path / f"a-{part}.npy")) for part in "xy")

    def outputs():
        x, a = inputs @ weights["0.weight"].T + weights["0.bias"], weights["1.frequency"]
        return (x + torch.sin(a * x) ** 2 / a) @ weights["2.weight"].T + weights["2.bias"]

    optimizer, losses = torch.optim.SGD(weights.values(), 0.2), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(torch.nn.functional.huber_loss(outputs(), targets))
        losses[-1].backward()
        optimizer.step()
    run = work.train(recipe, *flags, "--set", "train.accumulate=2")
    assert run.metrics("loss") == pytest.approx([loss.item() for loss in losses], rel=1e-5)
    for name, value in weights.items():
        assert relative_l2(run.weights[name] - start[name], value.detach().numpy() - start[name]) < 1e-3, name
    scores = work.command("eval", run.folder, *NAMED, *flags, "--json").json
    assert scores["loss"] == pytest.approx(
        torch.nn.functional.huber_loss(outputs(), targets).item(), rel=1e-5
    )
    work.command("predict", run.folder, "a-x.npy", *NAMED, *flags, "--output", "p.npy")
    np.testing.assert_allclose(np.load(work.path / "p.npy"), outputs().detach(), atol=1e-4)
    if "--gpus" in flags:
        in_bf16 = work.train(recipe, *flags, "--set", "train.precision=bf16")
        assert in_bf16.metrics("loss") == pytest.approx(run.metrics("loss"), rel=1e-2)


def test_a_run_resumes_with_its_plugin_in_another_place(work, recipe):
    unbroken, run = work.train(recipe), work.train(recipe)
    as_if_killed_after(run.folder, 6)
    resume(
        work, "--cpu", 1, "--set", f"model.plugins={shutil.copy(SNAKE, work.path)}", folder=run.folder.name
    )
    assert_identical(run.folder, unbroken.folder)
    assert "libsnake" not in json.dumps(run.description) and "snake 1.0" in run.description["model"]
    assert (
        "ONNX has no such operator"
        in work.command("export", run.folder, *NAMED, "--onnx", "m.onnx", code=2).err
    )


def test_a_missing_or_mismatched_plugin_is_named(work, recipe):
    run = work.train(recipe)
    for command in (["eval"], ["predict", "a-x.npy"], ["model"], ["export", "--onnx", "m.onnx"]):
        assert "the plugin snake 1.0" in work.command(command[0], run.folder, *command[1:], code=2).err
    assert "the plugin snake 1.0" in work.command("--resume", "--output", run.folder, "--cpu", 1, code=2).err
    assert "the plugin snake 1.0" in work.train(recipe | {"model": {"from": str(run.folder)}}, code=2).err
    file = run.folder / "best.safetensors"
    file.write_bytes(
        file.read_bytes().replace(b"snake 1.0", b"snake 0.9").replace(b'"checksum"', b'"disabled"', 1)
    )
    assert (
        "snake 0.9, and model.plugins has its version 1.0" in work.command("eval", file, *NAMED, code=2).err
    )
    assert "none.so" in work.train(recipe, "--set", "model.plugins=none.so", code=2).err
    other = f"model.plugins={BUILD}/stand-in/libnccl-fault.so.1"
    assert "no plugin for this gputrain" in work.train(recipe, "--set", other, code=2).err
    recipe["model"]["layers"][1] = {"snake": -1}
    assert "frequency must be positive" in work.train(recipe, code=2).err


def test_no_library_that_a_run_folder_names_is_opened(work):
    """Opening this one would fail, and the message would name it."""
    from safetensors import safe_open
    from safetensors.numpy import save_file

    run = work.train(tiny())
    config = run.folder / "config.yaml"
    config.write_text(config.read_text().replace("model:\n", "model:\n  plugins: [planted.so]\n"))
    work.command("eval", run.folder, "--cpu", 1)
    work.command("model", run.folder)
    work.command("--resume", "--output", run.folder, "--set", "train.epochs=3")
    with safe_open(run.folder / "model.safetensors", "np") as file:
        metadata = file.metadata()
    metadata["gputrain"] = metadata["gputrain"].replace('"{layers', '"{plugins: [planted.so], layers')
    save_file(run.weights, work.path / "planted.safetensors", metadata)
    assert "names other files" in work.command("model", "planted.safetensors", code=2).err
    work.train(tiny(model={"from": "planted.safetensors"}))
