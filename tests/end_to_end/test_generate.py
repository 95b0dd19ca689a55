"""`gputrain generate`, against transformers."""

import json

import numpy as np
import pytest
from texts import FAMILIES, chat_ids, real_text, save_base


def generate(work, prompt, *flags, source="base", code=0):
    device = [] if {"--cpu", "--gpus"} & set(flags) else ["--cpu", 1]
    return work.command("generate", source, "--prompt", prompt, *device, *flags, code=code)


def greedy(torch, model, ids, count, **options):
    return model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False, **options)[
        0, len(ids) :
    ].tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens_are_those_of_transformers(work, torch, transformers, ranks, family):
    flags = [*ranks(1), "--max-tokens", 40, "--set", "train.precision=fp32"]
    model, tokenizer = save_base(work, torch, transformers, family)
    # The long prompt takes several passes, of which the last is not full.
    for prompt in ["A", real_text(450)]:
        expected = greedy(torch, model, tokenizer(prompt).input_ids, 40)
        text = tokenizer.decode([token for token in expected if token != tokenizer.eos_token_id])
        reason = "stop" if expected[-1] == tokenizer.eos_token_id else "length"
        answer = generate(work, prompt, *flags, "--json").json
        assert answer == {"text": text, "ids": expected, "finish_reason": reason}
    ids = chat_ids(tokenizer, [{"role": "user", "content": "Why?"}], add_generation_prompt=True)
    ends = tokenizer.convert_tokens_to_ids(
        [tokenizer.eos_token, "<|eot_id|>" if FAMILIES[family][1] == "llama3" else "<|im_end|>"]
    )
    expected = greedy(torch, model, ids, 40, eos_token_id=ends)
    assert generate(work, "Why?", *flags, "--chat", "--json").json["ids"] == expected


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_in_bf16_each_token_is_among_the_likeliest(work, torch, transformers, gpu, family):
    model, tokenizer = save_base(work, torch, transformers, family)
    prompt = real_text(450)
    ids = generate(
        work, prompt, "--gpus", gpu["uuid"], "--max-tokens", 40, "--set", "train.precision=bf16", "--json"
    ).json["ids"]
    logits = model(torch.tensor([tokenizer(prompt).input_ids + ids[:-1]])).logits[0, -len(ids) :]
    assert (logits.max(1).values - logits[range(len(ids)), ids]).max() < 0.1


def test_draws_follow_the_temperature_and_keep_to_the_likeliest(work, torch, transformers):
    model, tokenizer = save_base(work, torch, transformers, "gpt2")

    def draw(*flags):
        ids = generate(work, "A", "--max-tokens", 300, "--json", "--temperature", 0.3, *flags).json["ids"]
        logits = model(torch.tensor([tokenizer("A").input_ids + ids[:-1]])).logits[0].detach()
        probabilities = (logits / 0.3).softmax(1)
        is_likelier = probabilities > probabilities[range(len(ids)), ids][:, None]
        return ids, probabilities, is_likelier

    ids, probabilities, is_likelier = draw()
    assert draw()[0] == ids != draw("--seed", 1)[0]
    # For a true draw, the probability of all likelier tokens and of half of the drawn one has the mean 1/2.
    places = (probabilities * is_likelier).sum(1) + probabilities[range(len(ids)), ids] / 2
    assert places.mean().item() == pytest.approx(0.5, abs=3 / np.sqrt(12 * len(ids)))
    assert draw("--top-k", 3)[2].sum(1).max() == 2
    _, probabilities, is_likelier = draw("--top-p", 0.4)
    assert 0.3 < (probabilities * is_likelier).sum(1).max() < 0.4


def test_a_list_of_layers_generates_what_it_learnt_and_prints_whole_characters(work, ranks):
    flags = ranks(1)
    (work.path / "a.txt").write_text("añb€c😀" * 300)
    layers = [{"embedding": 32}, {"transformer": {"heads": 2, "causal": True}}, {"linear": "auto"}]
    data = {"format": "text", "train": "a.txt", "tokenizer": "bytes", "context": 32}
    run = work.train({"model": {"layers": layers}, "data": data, "optimizer": {"lr": 0.01}}, *flags)
    assert generate(work, "añ", *flags, "--max-tokens", 21, source=run.folder).out == "b€c😀añb€c😀\n"
    assert "only 29 tokens" in generate(work, "añ", source=run.folder).err
    assert "shorten it" in generate(work, "a" * 32, source=run.folder, code=2).err
    assert "data.chat_format" in generate(work, "a", "--chat", source=run.folder, code=2).err


def test_a_file_of_prompts_gives_what_each_gives_alone(work, torch, transformers, ranks):
    save_base(work, torch, transformers, "qwen3")
    flags = [*ranks(1), "--max-tokens", 8, "--temperature", 0.5, "--set", "train.precision=fp32"]
    prompts = ["Why is the sky blue, and not green?", "¿Y qué?", "A"]
    (work.path / "p.txt").write_bytes(("\ufeff" + "\r\n\r\n".join(prompts) + "\r\n").encode("utf-16-le"))
    for chat in [], ["--chat"]:
        alone = [generate(work, prompt, *flags, *chat, "--json").json for prompt in prompts]
        command = ["generate", "base", "--prompts", "p.txt", *flags, *chat]
        assert work.command(*command, "--json").json == {"results": alone}
    printed = [generate(work, prompt, *flags, "--chat").out for prompt in prompts]
    assert work.command(*command).out == "\n".join(printed)

    user = [{"role": "user", "content": prompt} for prompt in prompts]
    rows = [
        {"messages": [user[0], {"role": "assistant", "content": "This answer is left out."}]},
        {"instruction": prompts[1]},
        {"prompt": [user[2]]},
    ]
    (work.path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert work.command("generate", "base", "--prompts", "p.jsonl", *flags, "--json").json["results"] == alone


def test_a_long_prompt_does_not_give_a_short_one_the_long_factors_of_longrope(work, torch, transformers):
    save_base(work, torch, transformers, "phi3")
    config = json.loads((work.path / "base/config.json").read_text())
    pairs = config["hidden_size"] // config["num_attention_heads"] // 4
    config["original_max_position_embeddings"] = 32
    config["rope_parameters"] |= {
        "rope_type": "longrope",
        "short_factor": pairs * [1.0],
        "long_factor": pairs * [9.0],
    }
    (work.path / "base/config.json").write_text(json.dumps(config))
    prompts = ["Why?", " ".join(real_text(200).split()), "And so"]
    (work.path / "p.txt").write_text("\n".join(prompts))
    command = ["generate", "base", "--prompts", "p.txt", "--cpu", 1, "--max-tokens", 12]
    alone = [generate(work, prompt, "--max-tokens", 12, "--json").json for prompt in prompts]
    assert generate(work, prompts[0], "--max-tokens", 40, "--json").json["ids"][:12] != alone[0]["ids"]
    assert work.command(*command, "--json").json["results"] == alone
    printed = [generate(work, prompt, "--max-tokens", 12).out for prompt in prompts]
    assert work.command(*command).out == "\n".join(printed)


def test_any_seed_of_64_bits_draws_and_a_special_token_gets_a_note(work, torch, transformers):
    save_base(work, torch, transformers, "qwen3")
    flags = ["--max-tokens", 3, "--temperature", 1]
    assert "plain text" not in generate(work, "A", *flags, "--seed", 2**64 - 1).err
    assert "--seed" in generate(work, "A", *flags, "--seed", -1, code=2).err
    assert "is read as plain text" in generate(work, "<|im_start|>user", *flags).err


def test_a_conversation_goes_on_as_in_transformers(work, torch, transformers):
    model, tokenizer = save_base(work, torch, transformers, "qwen3")
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": role, "content": f"As the {role}, I say {i}."} for i, role in enumerate(roles)]
    (work.path / "p.json").write_text(json.dumps([{"messages": messages}], indent=1))
    command = ["generate", "base", "--prompts", "p.json", "--cpu", 1, "--max-tokens", 12, "--json"]
    expected = greedy(torch, model, chat_ids(tokenizer, messages, add_generation_prompt=True), 12)
    assert work.command(*command).json["results"][0]["ids"] == expected


def test_a_bad_prompt_is_named_by_its_line(work, torch, transformers):
    save_base(work, torch, transformers, "qwen3")
    for name, text, cause in [
        ("p.txt", " \n\n", "has no prompt"),
        ("p.txt", "Hi\n\n" + "1 2 " * 5000, "line 3, has"),
        ("p.jsonl", '{"prompt": "Hi"}\n{"prompt": ', "line 2, is not a JSON object"),
        ("p.jsonl", '{"prompt": "Hi"}\n{"instruction": "Hi"}', "line 2, and the first are not both"),
        ("p.jsonl", '{"messages": [{"role": "assistant", "content": "Hi"}]}', "has no message to answer"),
    ]:
        (work.path / name).write_text(text)
        assert cause in work.command("generate", "base", "--prompts", name, "--cpu", 1, code=2).err
    assert "either --prompt" in work.command("generate", "base", code=2).err
