"""GPT-2 and the Llama family, against transformers."""

import copy
import json

import numpy as np
import pytest
from conftest import assert_moved_alike, relative_l2, trained_state, with_random_norms
from running import Live, assert_identical, checkpoint_steps, resume

CONTEXT, BATCH, STEPS = 40, 4, 10
GPT2 = {"vocab_size": 101, "n_positions": 48, "n_embd": 64, "n_layer": 2, "n_head": 4}
GPT2 |= {"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0, "bos_token_id": 0, "eos_token_id": 0}
LLAMA = {"vocab_size": 101, "hidden_size": 64, "intermediate_size": 112, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3_ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}

PHI = LLAMA | {"pad_token_id": 0, "eos_token_id": 0, "sliding_window": 9}
GEMMA = LLAMA | {"head_dim": 24, "query_pre_attn_scalar": 20, "sliding_window": 7, "num_hidden_layers": 3}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
GEMMA_ROPE = {"full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0}}
GEMMA_ROPE |= {"sliding_attention": {"rope_type": "default", "rope_theta": 30.0}}


def longrope(original, part):
    factors = {
        "short_factor": [1 + i / 10 for i in range(int(8 * part))],
        "long_factor": [2.0 + i for i in range(int(8 * part))],
    }
    rope = {"rope_type": "longrope", "partial_rotary_factor": part, "rope_theta": 300.0} | factors
    return PHI | {
        "original_max_position_embeddings": original,
        "rope_parameters": rope,
        "sliding_window": None,
    }


# name: (the model type in transformers, its config)
VARIANTS = {
    "gpt2": ("gpt2", GPT2),
    "gpt2_untied": (
        "gpt2",
        GPT2 | {"tie_word_embeddings": False, "n_inner": 50, "activation_function": "gelu"},
    ),
    "gpt2_scaled_by_depth": (
        "gpt2",
        GPT2 | {"scale_attn_by_inverse_layer_idx": True, "initializer_range": 0.1},
    ),
    "gpt2_of_many_tokens": ("gpt2", GPT2 | {"vocab_size": 4099}),
    "llama": ("llama", LLAMA | {"num_key_value_heads": 4}),
    "llama_tied": ("llama", LLAMA | {"tie_word_embeddings": True, "pad_token_id": 3}),
    "llama3": ("llama", LLAMA | {"rope_parameters": LLAMA3_ROPE, "num_key_value_heads": 1}),
    "llama_with_biases": ("llama", LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 12}),
    "qwen2": ("qwen2", LLAMA),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 32}),
    "mistral": ("mistral", LLAMA | {"sliding_window": 6}),
    "mistral_without_window": ("mistral", LLAMA | {"sliding_window": None, "head_dim": 24}),
    "phi3": ("phi3", PHI),
    "phi3_long": ("phi3", longrope(16, 1.0)),
    "phi4_mini": ("phi3", longrope(64, 0.75) | {"tie_word_embeddings": True}),
    "gemma3": ("gemma3_text", GEMMA | {"rope_parameters": GEMMA_ROPE}),
}


def save_variant(work, torch, transformers, variant, **saving):
    """Writes the model to start/, and tokens for ten steps to tokens.npy. Returns it, and their windows."""
    kind, options = VARIANTS[variant]
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(options))
    model = with_random_norms(transformers.AutoModelForCausalLM.from_config(config), torch)
    model.save_pretrained(work.path / "start", **saving)
    tokens = np.random.default_rng(0).zipf(1.3, CONTEXT * BATCH * STEPS + 1) % config.vocab_size
    np.save(work.path / "tokens.npy", tokens)
    return model, torch.from_numpy(tokens).unfold(0, CONTEXT + 1, CONTEXT)


def recipe(**train):
    return {
        "model": {"from": "start"},
        "data": {"format": "tokens", "train": "tokens.npy", "val": "tokens.npy", "context": CONTEXT},
        "train": {"epochs": 1, "batch_size": BATCH, "shuffle": False, "precision": "fp32"} | train,
        "optimizer": {"name": "sgd", "lr": 0.03, "momentum": 0.9, "clip_norm": 1},
        "output": {"log_every": 1},
    }


def loss_of(torch, model, windows, end_token=None):
    """With an end token, the model sees each document on its own."""
    logits = []
    for row in windows[:, :-1]:
        documents = row.tensor_split([i + 1 for i, token in enumerate(row[:-1]) if token == end_token])
        logits += [model(document[None]).logits[0] for document in documents]
    return torch.nn.functional.cross_entropy(torch.cat(logits), windows[:, 1:].flatten())


def assert_ten_steps_agree(torch, run, model, windows, tolerances=(1e-4, 1e-3), end_token=None):
    start = {name: value.clone() for name, value in model.named_parameters()}
    optimizer, losses = torch.optim.SGD(model.train().parameters(), 0.03, 0.9), []
    for batch in windows.split(BATCH):
        optimizer.zero_grad()
        losses.append(loss_of(torch, model, batch, end_token))
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    assert run.metrics("loss") == pytest.approx([loss.item() for loss in losses], rel=tolerances[0])
    val_loss = loss_of(torch, model, windows, end_token).item()
    assert run.json["val_loss"] == pytest.approx(val_loss, rel=tolerances[0])
    assert_moved_alike(start, trained_state(model, run), model.state_dict(), tolerances[1])


@pytest.mark.parametrize("variant", VARIANTS)
def test_ten_steps_agree_with_transformers(work, torch, transformers, ranks, variant):
    flags = ranks(1)
    model, windows = save_variant(work, torch, transformers, variant)
    assert_ten_steps_agree(torch, work.train(recipe(), *flags), model, windows)


# bf16 keeps 8 bits of a number, fp16 11, and fp8 3 or 4.
TOLERANCES = {"bf16": (1e-2, 5e-2), "fp16": (2e-3, 1e-2), "fp8": (2e-2, 0.3)}


@pytest.mark.parametrize(
    ("variant", "precision"),
    [(variant, "bf16") for variant in VARIANTS]
    + [(variant, precision) for variant in ("gpt2", "llama_tied") for precision in ("fp16", "fp8")],
)
def test_ten_steps_in_fewer_bits_stay_close(work, gpu, torch, transformers, variant, precision):
    model, windows = save_variant(work, torch, transformers, variant)
    run = work.train(recipe(precision=precision), "--gpus", gpu["uuid"])
    assert_ten_steps_agree(torch, run, model, windows, TOLERANCES[precision])


@pytest.mark.parametrize("variant", ["gpt2", "qwen2", "mistral", "phi3", "gemma3"])
def test_documents_are_trained_on_as_if_each_were_alone(work, torch, transformers, ranks, variant):
    flags = ranks(1)
    model, windows = save_variant(work, torch, transformers, variant)
    for precision in ["fp32"] if "--cpu" in flags else ["fp32", "bf16"]:
        run = work.train(recipe(precision=precision), *flags, "--set", "data.end_token=2")
        tolerances = TOLERANCES.get(precision, (1e-4, 1e-3))
        assert_ten_steps_agree(torch, run, copy.deepcopy(model), windows, tolerances, end_token=2)


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_a_published_model_gives_transformers_loss(work, torch, transformers, model_hub, name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    text = "A trainer should use only the cards that it was given, and should never lose a run. "
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text + __doc__ + 8 * text).input_ids[:129]
    np.save(work.path / "tokens.npy", tokens)
    ours = work.command(
        "eval", f"hf:{name}", "--data", "tokens.npy", "--set", "data.context=64", "--cpu", 1, "--json"
    )
    with torch.no_grad():
        expected = loss_of(torch, model, torch.tensor(tokens).unfold(0, 65, 64)).item()
    assert ours.json["loss"] == pytest.approx(expected, abs=2e-4)
    assert ours.json["perplexity"] == pytest.approx(np.exp(expected), rel=2e-4)


@pytest.mark.parametrize("variant", ["gpt2", "qwen3"])
def test_initial_weights_are_spread_as_in_transformers(work, torch, transformers, variant):
    kind, options = VARIANTS[variant]
    theirs = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **options))
    options = {key: value for key, value in options.items() if not key.endswith("token_id")}
    data = {"format": "synthetic", "context": 8, "samples": 8, "val_fraction": 0}
    config = {"model": {"name": kind, "options": options}, "data": data, "train": {"max_steps": 1}}
    ours = work.train(config | {"optimizer": {"lr": 0}}).weights
    for key, tensor in theirs.named_parameters():
        assert np.linalg.norm(ours[key]) == pytest.approx(
            tensor.norm().item(), rel=4 / tensor.numel() ** 0.5
        ), key


@pytest.mark.parametrize("variant", ["gpt2", "llama_tied"])
def test_any_split_of_the_batch_gives_one_ranks_result(work, torch, transformers, ranks, variant):
    flags = [ranks(2), [*ranks(3), "--set", "train.accumulate=2"]]
    save_variant(work, torch, transformers, variant)
    config = recipe(batch_size=10, shuffle=True)
    config["data"] |= {"ignore_label": 1, "end_token": 2}
    alone = work.train(config, *ranks(1))
    for run in (work.train(config, *split) for split in flags):
        assert run.metrics("loss") == pytest.approx(alone.metrics("loss"), rel=1e-5)
        assert run.json["val_loss"] == pytest.approx(alone.json["val_loss"], rel=1e-5)
        assert all(relative_l2(run.weights[name], values) < 1e-5 for name, values in alone.weights.items())


@pytest.mark.parametrize("precision", ["auto", "fp8"])
def test_a_killed_run_resumes_to_the_same_bits(work, torch, transformers, ranks, precision):
    flags = ranks(2)
    save_variant(work, torch, transformers, "gpt2")
    dropout = {"embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1}
    config = recipe(epochs=15, shuffle=True, deterministic=True, precision=precision, validate_every="1 step")
    config |= {"model": {"from": "start", "options": dropout}, "optimizer": {"name": "adamw", "lr": 1e-3}}
    config["data"] |= {"val": None, "stream": True}
    config["output"]["checkpoint_every"] = "7 steps"
    unbroken = work.train(config, *flags)
    live = Live(work, config, *flags).until(r"step 30\b")
    live.kill()
    assert 0 < checkpoint_steps(live.folder)[-1] < unbroken.json["steps"]
    resume(work, *flags)
    assert_identical(live.folder, unbroken.folder)


def val_loss_from(work, source, **options):
    config = recipe(max_steps=1) | {"model": {"from": source, "options": options}, "optimizer": {"lr": 0}}
    return work.train(config).json["val_loss"]


def test_a_config_overrides_the_rotary_base_in_either_spelling(work, torch, transformers):
    _, windows = save_variant(work, torch, transformers, "llama3")
    rope = LLAMA3_ROPE | {"rope_theta": 50.0}
    model = transformers.AutoModelForCausalLM.from_pretrained(work.path / "start", rope_parameters=rope)
    expected = pytest.approx(loss_of(torch, model, windows).item(), rel=1e-6)
    assert val_loss_from(work, "start") != expected
    assert val_loss_from(work, "start", rope_theta=50) == expected
    assert val_loss_from(work, "start", rope_parameters={"rope_theta": 50}) == expected


@pytest.mark.parametrize("variant", ["gpt2", "llama_tied"])
def test_shards_and_other_spellings_of_the_names_load_alike(work, torch, transformers, variant):
    from safetensors.torch import save_file

    model, windows = save_variant(work, torch, transformers, variant, max_shard_size="100KB")
    expected = pytest.approx(loss_of(torch, model, windows).item(), rel=1e-5)
    shards = sorted(work.path.glob("start/model-*.safetensors"))
    assert len(shards) > 2
    assert val_loss_from(work, "start") == expected
    shards[1].unlink()
    assert shards[1].name in work.train(recipe(), code=2).err

    unused = {
        "h.0.attn.bias": torch.ones(1, 1, 48, 48),
        "layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8),
    }
    model.config.save_pretrained(work.path / "other")
    for state in (model.state_dict(), model.base_model.state_dict() | unused):
        save_file(
            {name: value.clone() for name, value in state.items()}, work.path / "other/model.safetensors"
        )
        assert val_loss_from(work, "other") == expected


@pytest.mark.parametrize(
    ("variant", "change", "words"),
    [
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"architectures": ["GPT2ForSequenceClassification"]}, "architectures"),
        ("gpt2", {"activation_function": "mish"}, "activation_function"),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 2}}, "rope_type"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"model_type": "mamba"}, "mamba"),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window"),
    ],
)
def test_a_setting_that_would_change_the_result_is_refused(work, torch, transformers, variant, change, words):
    save_variant(work, torch, transformers, variant)
    file = work.path / "start/config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert words in work.train(recipe(), code=2).err


def test_a_context_beyond_the_learned_positions_is_refused(work, torch, transformers):
    save_variant(work, torch, transformers, "gpt2")
    assert "48" in work.train(recipe(), "--set", "data.context=49", code=2).err


def score_of(work, source):
    flags = ["--data", "tokens.npy", "--set", f"data.context={CONTEXT}", "--cpu", 1, "--json"]
    return work.command("eval", source, *flags).json["loss"]


# The variant, and the keys that version 4 of transformers writes in place of rope_parameters and layer_types.
EARLIER_LAYOUTS = {
    "mistral_without_window": {"rope_theta": 10000.0},
    "phi3_long": {
        "rope_theta": 300.0,
        "rope_scaling": {"type": "su", "short_factor": [1.1] * 8, "long_factor": [3.0] * 8},
        "auto_map": {"AutoConfig": "configuration_phi3.Phi3Config"},
    },
    "phi4_mini": {
        "partial_rotary_factor": 0.5,
        "rope_scaling": {"type": "longrope", "short_factor": [1.5] * 4, "long_factor": [3.0] * 4},
    },
    "gemma3": {
        "rope_local_base_freq": 50.0,
        "rope_scaling": {"rope_type": "linear", "factor": 4.0},
        "sliding_window_pattern": 3,
    },
}


@pytest.mark.parametrize("variant", EARLIER_LAYOUTS)
def test_configs_of_either_version_are_read_and_exported(work, torch, transformers, variant):
    _, windows = save_variant(work, torch, transformers, variant)
    file = work.path / "start/config.json"
    current = json.loads(file.read_text())
    earlier = {key: value for key, value in current.items() if key not in ("rope_parameters", "layer_types")}
    for index, config in enumerate([current, earlier | EARLIER_LAYOUTS[variant]]):
        # Version 5 of transformers no longer takes the first name of LongRoPE everywhere.
        file.write_text(json.dumps(config).replace('"su"', '"longrope"'))
        model = transformers.AutoModelForCausalLM.from_pretrained(
            work.path / "start", trust_remote_code=False
        )
        expected = pytest.approx(loss_of(torch, model, windows).item(), rel=1e-5)
        file.write_text(json.dumps(config))
        assert score_of(work, "start") == expected
        work.command("export", "start", "--hf", f"out-{index}")
        exported = transformers.AutoModelForCausalLM.from_pretrained(work.path / f"out-{index}")
        assert loss_of(torch, exported, windows).item() == expected


@pytest.mark.parametrize("has_first_names", [True, False])
def test_the_language_model_within_a_gemma_for_pictures_is_a_source(
    work, torch, transformers, has_first_names
):
    _, windows = save_variant(work, torch, transformers, "gemma3")
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=GEMMA, vision_config=vision, mm_tokens_per_image=4)
    model = with_random_norms(transformers.Gemma3ForConditionalGeneration(config), torch).eval()
    model.save_pretrained(work.path / "whole", save_original_format=has_first_names)
    expected = pytest.approx(loss_of(torch, model, windows).item(), rel=1e-5)
    assert score_of(work, "whole") == expected
    run = work.train(recipe() | {"model": {"from": "whole", "lora": 2}}, "--set", "optimizer.lr=0")
    assert run.json["val_loss"] == expected == score_of(work, run.folder)
