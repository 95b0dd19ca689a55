"""What is read of a model's weights before the first step, and what is found in them."""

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
def test_a_base_is_read_twice_at_most(work, torch, transformers, ranks):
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
        arguments = ["--config", work.config(config), "--output", f"run-{width}", *ranks(2), *flags]
        # The kernel adds what a process has read to the count of the shell that waits for it.
        shell = ["bash", "-c", '"$@" >&2 && grep rchar /proc/$$/io', "-"]
        count = int(work.command(*arguments, prefix=shell).out.split()[1])
        return count, (base / "model.safetensors").stat().st_size

    for flags in [], ["--resume", "--set", "train.max_steps=2"]:
        (few, small), (many, large) = bytes_read(64, *flags), bytes_read(1024, *flags)
        assert 1 <= (many - few) / (large - small) < 2.2
