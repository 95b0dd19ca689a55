"""Adapters and their export, against PEFT, transformers and timm."""

import json
import shutil

import numpy as np
import pytest
import yaml
from conftest import ROOT, assert_moved_alike
from running import Live, assert_identical, checkpoint_steps, load_checkpoint, resume
from samples import again, change_json, score, setting
from test_published_models import SMALL_VIT, logits_of, save_timm, save_transformers, save_transformers_vit
from texts import FAMILIES, answer_loss, chat_ids, conversations, labelled, real_text, save_base, write_lines

CHATS = conversations(24, most_words=3)


@pytest.fixture
def peft(transformers):
    return pytest.importorskip("peft", reason="needs PEFT")


def tuning(work, lora, **train):
    file = write_lines(work.path / "chat.jsonl", ({"messages": chat} for chat in CHATS))
    return {
        "model": {"from": "base", "lora": lora},
        "data": {"format": "text", "train": file, "val": file, "context": 136},
        "train": {"epochs": 1, "batch_size": 4, "precision": "fp32"} | train,
        "optimizer": {"name": "sgd", "lr": 0.3, "momentum": 0.9, "clip_norm": 1},
        "output": {"log_every": 1},
    }


def load_adapter(work, peft, model, run):
    folder = f"{run.folder.name}-adapter"
    work.command("export", run.folder, "--hf", folder, "--adapter")
    return peft.PeftModel.from_pretrained(model, work.path / folder, is_trainable=True)


@pytest.mark.parametrize(
    ("family", "lora"),
    [
        *((family, {"rank": 8}) for family in FAMILIES),
        ("llama", {"rank": 3, "alpha": 5, "targets": ["q_proj", "v_proj"]}),
    ],
    ids=str,
)
@pytest.mark.unsanitized
def test_ten_steps_agree_with_peft(work, torch, transformers, peft, ranks, family, lora):
    splits = [ranks(1), [*ranks(3), "--set", "train.accumulate=2"]]
    base, tokenizer = save_base(work, torch, transformers, family)
    # Every step takes all the examples, so that the peer need not know how they were packed.
    config = tuning(work, lora, epochs=10, batch_size=None)
    untrained = work.train(config, "--set", "optimizer.lr=0", "--set", "train.max_steps=1")
    config["train"]["batch_size"] = int(untrained.err.partition("examples into ")[2].split()[0])
    model = load_adapter(work, peft, base, untrained)
    start = {name: value.clone() for name, value in peft.get_peft_model_state_dict(model).items()}
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.3, 0.9), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(answer_loss(torch, model, [labelled(tokenizer, chat) for chat in CHATS]))
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    trials = [(flags, 1e-4, 1e-3) for flags in splits]
    if "--gpus" in splits[0]:
        trials.append(([*splits[0], "--set", "train.precision=bf16"], 1e-2, 5e-2))
    for flags, loss_tolerance, tolerance in trials:
        run = work.train(config, *flags)
        assert run.metrics("loss") == pytest.approx([loss.item() for loss in losses], rel=loss_tolerance)
        ours = {f"base_model.model.{name}": torch.from_numpy(value) for name, value in run.weights.items()}
        assert ours.keys() - start.keys() == {"base_model.model.tokenizer/tokenizer.json"}
        assert_moved_alike(start, ours, peft.get_peft_model_state_dict(model), tolerance)


@pytest.mark.parametrize("family", FAMILIES)
def test_both_exports_give_our_loss_and_our_chat_format(work, torch, transformers, peft, family):
    base, _ = save_base(work, torch, transformers, family)
    prompt = "Say {{ 'it' }} \"so\" \\n."
    config = tuning(work, {"rank": 4})
    config["data"]["system_prompt"] = prompt
    run = work.train(config)
    work.command("export", run.folder, "--hf", "tuned")
    merged, problems = transformers.AutoModelForCausalLM.from_pretrained(
        work.path / "tuned", output_loading_info=True
    )
    assert not any(problems.values())
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.path / "tuned")
    assert prompt in tokenizer.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False)
    ours = work.command("tokenize", "chat.jsonl", "--tokenizer", run.folder, "--json").json["ids"]
    assert ours == [chat_ids(tokenizer, chat) for chat in CHATS]

    examples = [labelled(tokenizer, chat) for chat in CHATS]
    examples = [(ids[:137], labels[:137]) for ids, labels in examples]
    expected = pytest.approx(run.json["val_loss"], rel=1e-5)
    assert answer_loss(torch, base, examples).item() != expected
    for model in (merged, load_adapter(work, peft, base, run).eval()):
        assert answer_loss(torch, model, examples).item() == expected
    scored = work.command(
        "eval", "tuned", "--data", "chat.jsonl", "--set", "data.context=136", "--cpu", 1, "--json"
    )
    assert scored.json["loss"] == expected


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {"target_modules": ["c_attn"], "fan_in_fan_out": True}),
        ("llama", {"target_modules": ["q_proj", "down_proj", "absent"], "use_rslora": True}),
        ("qwen3", {"target_modules": "all-linear", "lora_dropout": 0.1}),
        ("qwen2", {"target_modules": ["v_proj"], "layers_to_transform": [1]}),
        ("llama", {"target_modules": ["v_proj"], "trainable_token_indices": [9, 3, 404]}),
        ("qwen2", {"target_modules": ["v_proj"], "trainable_token_indices": [402, 401]}),
        ("qwen3", {"target_modules": ["v_proj"], "trainable_token_indices": {"lm_head": [402, 5]}}),
    ],
)
def test_an_adapter_that_peft_saved_is_scored_run_and_trained_further(
    work, torch, transformers, peft, family, options
):
    _, tokenizer = save_base(work, torch, transformers, family)
    base = transformers.AutoModelForCausalLM.from_pretrained(work.path / "base")
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=4, lora_alpha=3, init_lora_weights=False, **options)
    ).eval()
    for name, rows in model.named_parameters():
        if "trainable_tokens_delta" in name:
            torch.nn.init.normal_(rows, std=0.2)
    model.save_pretrained(work.path / "theirs")
    config = tuning(work, None) | {"model": {"from": "theirs"}}
    expected = answer_loss(torch, model, [labelled(tokenizer, chat) for chat in CHATS]).item()
    assert score(work, "theirs", "--data", "chat.jsonl").json["loss"] == pytest.approx(expected, rel=1e-5)
    prompt = torch.tensor([tokenizer("import os").input_ids])
    continued = model.generate(input_ids=prompt, max_new_tokens=6, do_sample=False)[0, prompt.numel() :]
    flags = ["--prompt", "import os", "--max-tokens", 6, "--cpu", 1, "--json"]
    assert work.command("generate", "theirs", *flags).json["ids"] == continued.tolist()

    config["data"]["context"] = None
    assert work.train(config, *setting("optimizer.lr=0")).json["val_loss"] == pytest.approx(
        expected, rel=1e-5
    )
    run = work.train(config | {"optimizer": {"lr": 0.03}}, "--cpu", 2)
    shutil.rmtree(work.path / "theirs")
    assert run.json["val_loss"] < expected
    assert again(work, run, *setting("train.epochs=2")).json["resumed_from_step"] > 0


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_an_adapter_learns_to_end_its_answers_on_a_base_that_never_saw_the_marks(
    work, torch, transformers, ranks, family
):
    model, tokenizer = save_base(work, torch, transformers, family)
    marks = sorted(id for name, id in tokenizer.get_added_vocab().items() if name in tokenizer.chat_template)
    # Rows that were never trained are alike, so no adapter before the head can choose among them.
    for table in model.get_input_embeddings(), model.get_output_embeddings():
        table.weight.data[[0, *marks]] = 0
    model.save_pretrained(work.path / "base")
    config = tuning(work, 8, epochs=40, batch_size=1, precision="auto") | {"optimizer": {"lr": 0.01}}
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yes"}]
    write_lines(work.path / "chat.jsonl", [{"messages": chat}] * 4)

    def answer(source):
        flags = ["--prompt", "hi", "--chat", "--max-tokens", 9, "--cpu", 1, "--json"]
        return work.command("generate", source, *flags).json

    run = work.train(config, *ranks(1))
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["model"]["lora"]["tokens"] == marks
    assert answer(run.folder).items() >= {"text": "yes", "finish_reason": "stop"}.items()
    without = work.train(config, *setting("model.lora.tokens=none"))
    assert answer(without.folder)["text"] != "yes"
    further = work.train(config | {"model": {"from": str(without.folder), "lora": {"tokens": marks}}})
    assert answer(further.folder)["text"] == "yes"


def test_an_adapter_leaves_the_marks_alone_if_its_base_knows_the_end_mark(work, torch, transformers):
    _, tokenizer = save_base(work, torch, transformers, "qwen2")
    change_json(
        work.path / "base/generation_config.json", eos_token_id=tokenizer.convert_tokens_to_ids("<|im_end|>")
    )
    assert not [name for name in work.train(tuning(work, 2)).weights if "trainable_tokens" in name]
    for tokens, cause in ([5, 5], "different tokens"), ([5, 5000], "the token 5000"):
        assert cause in work.train(tuning(work, {"tokens": tokens}), code=2).err


def test_an_export_has_the_sentencepiece_file_of_its_base(work, torch, transformers):
    _, tokenizer = save_base(work, torch, transformers, "mistral")
    (work.path / "base/tokenizer.model").write_bytes(pieces := bytes(range(256)))
    run = work.train(tuning(work, 2))
    (work.path / "base/tokenizer.model").unlink()
    work.command("export", run.folder, "--hf", "out")
    assert (work.path / "out/tokenizer.model").read_bytes() == pieces
    added = json.loads((work.path / "out/tokenizer_config.json").read_text())["added_tokens_decoder"]
    assert {token["content"]: int(id) for id, token in added.items()} == tokenizer.get_added_vocab()


def test_an_export_of_phi_4_names_the_tokenizer_that_llama_cpp_looks_for(work, torch, transformers):
    _, tokenizer = save_base(work, torch, transformers, "phi3")
    work.command("export", work.train(tuning(work, 2)).folder, "--hf", "out")
    assert (
        json.loads((work.path / "out/tokenizer_config.json").read_text())["tokenizer_class"]
        == "GPT2Tokenizer"
    )
    text = "It's 12345 o'clock,\n\n  Ünïcode!"
    assert transformers.AutoTokenizer.from_pretrained(work.path / "out").encode(text) == tokenizer.encode(
        text
    )


def test_an_adapter_folder_is_refused_if_it_is_not_plain_lora_or_its_base_differs(work, torch, transformers):
    save_base(work, torch, transformers)
    work.command("export", work.train(tuning(work, 2)).folder, "--hf", "out", "--adapter")
    file = work.path / "out/adapter_config.json"
    intact = file.read_text()
    for change, words in [
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"r": 3}, "lora_A"),
        ({"base_model_name_or_path": "/gone"}, "base_model_name_or_path"),
    ]:
        change_json(file, **change)
        assert words in score(work, "out", "--data", "chat.jsonl", code=2).err
        file.write_text(intact)
    save_base(work, torch, transformers)
    assert "other weights" in score(work, "out", "--data", "chat.jsonl", code=2).err


def test_an_export_keeps_what_training_did_not_change(work, torch, transformers):
    _, tokenizer = save_base(work, torch, transformers, "gpt2")
    tokenizer.chat_template = {"default": tokenizer.chat_template, "tool_use": "{{ tools }}"}
    tokenizer.bos_token, tokenizer.pad_token = "<|endoftext|>", "<|im_start|>"
    tokenizer.save_pretrained(work.path / "base")
    settings = {
        "do_sample": True,
        "temperature": 0.6,
        "bos_token_id": 5,
        "eos_token_id": [7, tokenizer.eos_token_id],
    }
    transformers.GenerationConfig(**settings).save_pretrained(work.path / "base")
    change_json(work.path / "base/config.json", bos_token_id=5)
    run = work.train(tuning(work, 2))
    settings["eos_token_id"].append(tokenizer.convert_tokens_to_ids("<|im_end|>"))
    for folder, flags in {"whole": [], "half": ["--dtype", "bf16"], "adapter": ["--adapter"]}.items():
        work.command("export", run.folder, "--hf", folder, *flags)
        exported = transformers.AutoTokenizer.from_pretrained(work.path / folder)
        assert exported.chat_template == tokenizer.chat_template
        assert exported.special_tokens_map == tokenizer.special_tokens_map
        assert (
            transformers.GenerationConfig.from_pretrained(work.path / folder).to_dict().items()
            >= settings.items()
        )
    whole, half = (
        transformers.AutoModelForCausalLM.from_pretrained(work.path / name) for name in ("whole", "half")
    )
    assert (whole.config.bos_token_id, whole.config.n_ctx, half.dtype) == (5, 400, torch.bfloat16)
    assert all(map(torch.equal, whole.bfloat16().parameters(), half.parameters()))


def test_a_model_from_scratch_exports_with_its_tokenizer_of_bytes(work, torch, transformers):
    (work.path / "a.txt").write_text(text := real_text(3000))
    options = {"n_positions": 64, "n_embd": 16, "n_layer": 1, "n_head": 2}
    data = {"format": "text", "train": "a.txt", "val": "a.txt", "tokenizer": "bytes"}
    run = work.train({"model": {"name": "gpt2", "options": options}, "data": data, "train": {"epochs": 1}})
    work.command("export", run.folder, "--hf", "out")
    assert "there already" in work.command("export", run.folder, "--hf", "out", code=2).err
    assert "no adapter" in work.command("export", run.folder, "--hf", "other", "--adapter", code=2).err
    tokens = transformers.AutoTokenizer.from_pretrained(work.path / "out")(text).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(work.path / "out")
    windows = torch.tensor(tokens).unfold(0, 65, 64)
    loss = torch.nn.functional.cross_entropy(model(windows[:, :-1]).logits.mT, windows[:, 1:])
    assert run.json["val_loss"] == pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.parametrize("kind", ["timm_vit", "transformers_vit", "timm_convnext", "transformers_resnet"])
def test_an_exported_classifier_gives_our_probabilities(work, torch, timm, transformers, peft, ranks, kind):
    flags = ranks(1)
    start = work.path / "start"
    base = {
        "timm_vit": lambda: save_timm(timm, torch, "vit_tiny_patch16_224", start, **SMALL_VIT),
        "transformers_vit": lambda: save_transformers_vit(transformers, torch, start),
        "timm_convnext": lambda: save_timm(timm, torch, "convnext_atto", start),
        "transformers_resnet": lambda: save_transformers(transformers, torch, start),
    }[kind]().eval()
    if kind == "transformers_vit":
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(start)
    inputs = np.random.default_rng(0).integers(0, 256, (16, 3, 32, 32), np.uint8)
    config = {
        "model": {"from": "start", "lora": kind.endswith("vit")},
        "data": {"format": "npy", "train": work.arrays("a", inputs, np.arange(16) % 3), "val_fraction": 0},
        "train": {"epochs": 2, "batch_size": 8, "precision": "fp32"},
    }
    run = work.train(config, *flags)
    work.command("predict", run.folder, "a-x.npy", "--cpu", 1, "--output", "ours.npy")
    work.command("export", run.folder, "--hf", "tuned")
    if kind.startswith("timm"):
        models = [timm.create_model(f"local-dir:{work.path / 'tuned'}", pretrained=True)]
        moments = [models[0].pretrained_cfg[key] for key in ("mean", "std")]
    else:
        models = [transformers.AutoModelForImageClassification.from_pretrained(work.path / "tuned")]
        processor = transformers.AutoImageProcessor.from_pretrained(work.path / "tuned")
        moments = [processor.image_mean, processor.image_std]
    if kind.endswith("vit"):
        assert sum(value.size for value in run.weights.values()) < 40_000
        models.append(load_adapter(work, peft, base, run))
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in moments)
    for model in models:
        theirs = logits_of(model.eval(), (torch.from_numpy(inputs) / 255 - mean) / std).softmax(1).detach()
        np.testing.assert_allclose(np.load(work.path / "ours.npy"), theirs, atol=1e-5)


def test_a_killed_run_resumes_to_the_same_bits_from_a_checkpoint_without_the_base(
    work, torch, transformers, ranks
):
    flags = ranks(2)
    save_base(work, torch, transformers)
    config = tuning(
        work, {"rank": 8, "dropout": 0.1}, max_steps=90, epochs=99, batch_size=2, precision="auto"
    )
    config["train"] |= {"deterministic": True, "validate_every": "1 step"}
    config["data"] |= {"val": None, "val_fraction": 0.05}
    config["output"]["checkpoint_every"] = "7 steps"
    unbroken = work.train(config, *flags)
    live = Live(work, config, *flags).until(r"step 20\b")
    live.kill()
    assert 0 < checkpoint_steps(live.folder)[-1] < 90
    matrices = [name for name, value in load_checkpoint(live.folder).items() if value.ndim > 1]
    assert all("lora_" in name or "trainable_tokens" in name for name in matrices)
    resume(work, *flags)
    assert_identical(live.folder, unbroken.folder)


def test_an_adapter_goes_on_only_with_its_own_tokens_and_alpha(work, torch, transformers):
    save_base(work, torch, transformers)
    own = {"rank": 2, "alpha": 5, "tokens": [7, 3, 9]}
    config = tuning(work, own, max_steps=1)
    run = work.train(config)
    work.command("export", run.folder, "--hf", "peft", "--adapter")
    for source in str(run.folder), "peft":
        config["model"] = {"from": source, "lora": {"tokens": [3, 7, 9]}}
        assert "the adapter has rows for [7, 3, 9]" in work.train(config, code=2).err
        assert (
            "[7, 3, 9]"
            in work.command(
                "eval",
                source,
                "--data",
                "chat.jsonl",
                "--cpu",
                1,
                "--set",
                "model.lora.tokens=[1, 2, 3]",
                code=2,
            ).err
        )
        config["model"] = {"from": "base", "weights": source, "lora": {"rank": 2, "tokens": [7, 3, 9]}}
        assert "was trained with 5" in work.train(config, code=2).err
        config["model"]["lora"] = own
        work.train(config)


def test_an_adapter_beside_a_whole_model_gets_a_note(work, torch, transformers):
    save_base(work, torch, transformers)
    config = tuning(work, 2, max_steps=1)
    work.command("export", work.train(config).folder, "--hf", "peft", "--adapter")
    for file in (work.path / "peft").glob("adapter_*"):
        shutil.copy(file, work.path / "base")
    evaluated = work.command("eval", "base", "--data", "chat.jsonl", "--cpu", 1)
    generated = work.command("generate", "base", "--prompt", "a", "--max-tokens", 1, "--cpu", 1)
    for result in work.train(config), evaluated, generated:
        assert "the adapter beside it is not used" in result.err


def test_an_adapter_takes_only_its_own_base(work, torch, transformers):
    save_base(work, torch, transformers)
    run = work.train(tuning(work, True))
    (work.path / "base").rename(work.path / "moved")
    evaluate = ["eval", run.folder, "--cpu", 1, "--json"]
    assert "model.base" in work.command(*evaluate, code=2).err
    moved = work.command(*evaluate, "--set", "model.base=moved")
    assert moved.json["loss"] == pytest.approx(run.json["val_loss"], rel=1e-6)
    save_base(work, torch, transformers)
    assert "other weights" in work.command(*evaluate, code=2).err
    longer = ["--set", "train.epochs=2", "--set", "model.base=moved", "--json"]
    resumed = work.command("--resume", "--output", run.folder, "--cpu", 1, *longer)
    assert resumed.json["steps"] == 2 * run.json["steps"]
    final = work.command("eval", run.folder / "model.safetensors", "--cpu", 1, "--json")
    assert final.json["loss"] == pytest.approx(resumed.json["val_loss"], rel=1e-6)


def test_an_untrained_adapter_scores_documents_as_its_base_does(work, torch, transformers):
    save_base(work, torch, transformers)
    run = work.train(tuning(work, True), "--set", "optimizer.lr=0")
    file = write_lines(work.path / "a.jsonl", ({"text": text} for text in real_text(2000).split("\n")))
    flags = ["--data", file, "--set", "data.context=136", "--cpu", 1, "--json"]
    ours, bases = (work.command("eval", model, *flags).json["loss"] for model in (run.folder, "base"))
    assert ours == pytest.approx(bases, rel=1e-6)


def test_a_target_that_names_no_layer_is_refused(work, torch, transformers):
    save_base(work, torch, transformers)
    assert "'proj'" in work.train(tuning(work, {"targets": ["q_proj", "proj"]}), code=2).err


@pytest.mark.whole_gpu
def test_an_adapter_on_eight_billion_parameters_trains_in_24_gib(work, gpu):
    if gpu["memory_mib"] < 26 << 10:
        pytest.skip("needs a GPU with 26 GiB")
    options = {"vocab_size": 128256, "intermediate_size": 14336, "num_key_value_heads": 8}
    config = {
        "model": {"name": "llama", "options": options, "lora": 16},
        "data": {"format": "synthetic", "context": 2048, "samples": 8, "val_fraction": 0},
        "train": {"max_steps": 3, "batch_size": 2, "recompute": True},
        "devices": {"memory_limit": "24GiB"},
    }
    run = work.train(config, "--gpus", gpu["uuid"])
    print(run.json["step_ms"], run.json["peak_device_mib"])
    assert run.json["peak_device_mib"] <= 24 << 10
    assert (run.folder / "model.safetensors").stat().st_size < 200e6


@pytest.mark.soak
def test_the_example_teaches_what_the_base_does_not_know(work, transformers, model_hub):
    run = work.train(ROOT / "examples/chat.yaml")
    question = ["--chat", "--prompt", "My run was killed. How can I go on?", "--max-tokens", 30, "--cpu", 1]
    assert "--resume" in work.command("generate", run.folder, *question).out
    assert "--resume" not in work.command("generate", "hf:HuggingFaceTB/SmolLM2-135M-Instruct", *question).out


@pytest.mark.soak
def test_a_published_base_learns_to_end_its_answers(work, transformers, model_hub):
    peft = pytest.importorskip("peft", reason="needs peft")
    run = work.train(ROOT / "examples/chat.yaml", *setting("model.from=hf:HuggingFaceTB/SmolLM2-135M"))
    question = "My run was killed. How can I go on?"
    ours = work.command("generate", run.folder, "--chat", "--prompt", question, "--cpu", 1, "--json").json
    assert ours["finish_reason"] == "stop"
    for name, flags, kind in [
        ("whole", [], transformers.AutoModelForCausalLM),
        ("adapter", ["--adapter"], peft.AutoPeftModelForCausalLM),
    ]:
        work.command("export", run.folder, "--hf", folder := work.path / name, *flags)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        chat = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        settings = transformers.GenerationConfig.from_pretrained(folder, max_new_tokens=60)
        ids = kind.from_pretrained(folder, dtype="float32").generate(**prompt, generation_config=settings)
        assert tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :]) == ours["text"] + "<|im_end|>"
