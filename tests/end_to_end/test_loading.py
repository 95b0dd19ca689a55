"""What is read of a model's weights before the first step, and what is found in them."""

import random
import time

import pytest
from conftest import tiny

LAYERS = ["flatten", {"linear": 2100}, {"linear": 2100}, {"linear": "auto"}]


@pytest.fixture
def safetensors(torch):
    return pytest.importorskip("safetensors.torch", reason="needs safetensors")


def config_with_weights(work, torch, safetensors, dtype, spoil=None):
    """The middle layer is larger than the parts in which a file is scanned, if it is in 32 bits or more."""
    config = tiny(model={"layers": LAYERS}, train={"max_steps": 1, "batch_size": 2})
    shapes = work.command("model", "--config", work.config(config), "--json").json["tensors"]
    weights = {one["name"]: (torch.randn(one["shape"]) / 50).to(dtype) for one in shapes}
    if spoil is not None:
        weights["2.weight"][-1, -1] = spoil
    safetensors.save_file(weights, work.path / "start.safetensors")
    config["model"]["weights"] = "start.safetensors"
    return config, weights


@pytest.mark.unsanitized
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_each_stored_type_is_loaded_exactly_and_its_last_value_is_checked(work, torch, safetensors, dtype):
    dtype = getattr(torch, dtype)
    # The smallest values are subnormal, and the largest lie next to infinity.
    for value in torch.finfo(dtype).tiny / 4, min(torch.finfo(dtype).max, torch.finfo(torch.float32).max):
        config, weights = config_with_weights(work, torch, safetensors, dtype, value)
        config["model"]["freeze"] = ["1", "2"]
        weights["1.weight"][-1] = weights["1.bias"][-1] = 0
        safetensors.save_file(weights, work.path / "start.safetensors")
        run = work.train(config)
        assert (run.weights["2.weight"] == weights["2.weight"].float().numpy()).all()
    for value in [float("nan"), -float("inf")] + [1e300] * (dtype == torch.float64):
        run = work.train(config_with_weights(work, torch, safetensors, dtype, value)[0], code=2)
        assert "2.weight holds values that are not finite" in run.err and not run.folder.exists()


@pytest.mark.unsanitized
@pytest.mark.parametrize("count", [1, 2])
def test_a_base_is_read_once_for_its_checks_and_once_by_each_rank(work, torch, transformers, ranks, count):
    def bytes_read(width, *flags):
        sizes = {"hidden_size": width, "intermediate_size": width, "vocab_size": 64}
        options = transformers.LlamaConfig(num_hidden_layers=2, num_attention_heads=4, **sizes)
        base = work.path / f"base-{width}"
        if not base.exists():
            transformers.LlamaForCausalLM(options).bfloat16().save_pretrained(base)
        config = {
            "model": {"from": base.name, "lora": 1},
            "data": {"format": "synthetic", "context": 8, "samples": 8},
            "train": {"max_steps": 1, "batch_size": 2},
        }
        arguments = ["--config", work.config(config), "--output", f"run-{width}", *ranks(count), *flags]
        # The kernel adds what a process has read to the count of the shell that waits for it.
        shell = ["bash", "-c", '"$@" >&2 && grep rchar /proc/$$/io', "-"]
        read = int(work.command(*arguments, prefix=shell).out.split()[1])
        return read, (base / "model.safetensors").stat().st_size

    for flags in [], ["--resume", "--set", "train.max_steps=2"]:
        (few, small), (many, large) = bytes_read(64, *flags), bytes_read(1024, *flags)
        assert 1 <= (many - few) / (large - small) < 1.2 + count


@pytest.mark.unsanitized
def test_kills_while_loading_and_saving_lose_nothing(work, torch, safetensors, request):
    """The steps are so small that nearly all of a run is loading and saving, in many blocks."""
    config, _ = config_with_weights(work, torch, safetensors, torch.bfloat16)
    config["train"]["max_steps"] = 4
    config["output"] = {"checkpoint_every": "1 step"}
    start = time.monotonic()
    whole = work.train(config, "--cpu", 2)
    seconds = time.monotonic() - start
    draw = random.Random(0)
    for index in range(20 if request.config.getoption("--soak") else 3):
        arguments = ["--config", "run.yaml", "--cpu", 2, "--output", f"killed-{index}", "--resume"]
        newest = []
        for _ in range(3):
            with work.start(*arguments) as process:
                time.sleep(draw.uniform(0.05, 0.6) * seconds)
                process.kill()
            for file in (work.path / f"killed-{index}").rglob("*.safetensors"):
                assert all(tensor.isfinite().all() for tensor in safetensors.load_file(file).values())
            checkpoints = (work.path / f"killed-{index}").glob("checkpoints/*.safetensors")
            newest.append(max((file.name for file in checkpoints), default=""))
        assert newest == sorted(newest)
        run = work.command(*arguments, folder=f"killed-{index}")
        assert "damaged" not in run.err
        assert all((run.weights[name] == whole.weights[name]).all() for name in ("2.weight", "3.bias"))
