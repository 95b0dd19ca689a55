"""Training on text, prompts and conversations."""

import html
import json
import os
import random
import re

import numpy as np
import pytest
from running import assert_same_weights
from texts import answer_loss, conversations, labelled, real_text, save_base, write_lines

SMALL = {"name": "llama", "options": {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}}
SMALL["options"] |= {"num_attention_heads": 2}


def from_scratch(train, **data):
    return {
        "model": SMALL,
        "data": {"format": "text", "train": train, "tokenizer": "bytes", "context": 32} | data,
        "train": {"max_steps": 3, "batch_size": 4, "deterministic": True},
    }


def loss_on(work, file, *flags, context=400):
    arguments = [
        "--data",
        file,
        "--set",
        f"data.context={context}",
        "--set",
        "train.precision=fp32",
        "--json",
    ]
    return work.command("eval", "base", *arguments, *flags)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_loss_is_the_mean_over_the_answers_of_examples_that_each_stand_alone(
    work, torch, transformers, ranks, family
):
    flags = ranks(3)
    model, tokenizer = save_base(work, torch, transformers, family)
    chats = conversations(30)
    file = write_lines(work.path / "chat.jsonl", ({"messages": chat} for chat in chats))
    expected = answer_loss(torch, model, [labelled(tokenizer, chat) for chat in chats]).item()
    assert loss_on(work, file, *flags).json["loss"] == pytest.approx(expected, rel=1e-5)

    pairs = [{"prompt": chat[0]["content"], "completion": chat[1]["content"]} for chat in chats]
    examples = []
    for pair in pairs:
        prompt = tokenizer(pair["prompt"]).input_ids
        answer = [*tokenizer(pair["completion"], add_special_tokens=False).input_ids, tokenizer.eos_token_id]
        examples.append((prompt + answer, [-100] * len(prompt) + answer))
    ours = loss_on(work, write_lines(work.path / "pairs.jsonl", pairs), *flags).json["loss"]
    assert ours == pytest.approx(answer_loss(torch, model, examples).item(), rel=1e-5)


def test_a_long_example_is_cut_or_dropped_with_a_note(work, torch, transformers):
    model, tokenizer = save_base(work, torch, transformers)
    chats = conversations(30)
    file = write_lines(work.path / "chat.jsonl", ({"messages": chat} for chat in chats))
    whole = [labelled(tokenizer, chat) for chat in chats]
    kept = [(ids[:41], labels[:41]) for ids, labels in whole if max(labels[:41]) >= 0]
    cut = sum(len(ids) > 41 and max(labels[:41]) >= 0 for ids, labels in whole)
    result = loss_on(work, file, "--cpu", 1, "--set", "data.max_left_out=1", context=40)
    assert result.json["loss"] == pytest.approx(answer_loss(torch, model, kept).item(), rel=1e-5)
    assert f"dropped {len(whole) - len(kept)} examples" in result.err
    assert f"{cut} examples that data.context cuts" in result.err


@pytest.mark.parametrize("context", [768, 2048])
def test_packing_fills_nine_tenths_of_the_positions(work, context):
    draw = random.Random(0)
    lengths = [draw.randint(30, 600) for _ in range(300)]
    pairs = ({"prompt": "q" * 10, "completion": "a" * (length - 10)} for length in lengths)
    config = from_scratch(write_lines(work.path / "a.jsonl", pairs), context=context, val_fraction=0)
    config["train"] = {"max_steps": 1, "batch_size": 1}
    samples = int(re.search(r"packs 300 examples into (\d+) samples", work.train(config).err)[1])
    assert 0.9 < (sum(lengths) - len(lengths)) / (samples * context) <= 1


def test_text_trains_as_its_file_of_tokens_does(work, torch, transformers):
    _, tokenizer = save_base(work, torch, transformers)
    (work.path / "books").mkdir()
    for index, text in enumerate(real_text(3000).split("\n\n")):
        (work.path / f"books/{index:02}.txt").write_text(text)
    work.command("tokenize", "books", "--tokenizer", "base", "--output", "books.npy")
    config = from_scratch("books", tokenizer="base")
    tokens = {"format": "tokens", "train": "books.npy", "context": 32, "classes": len(tokenizer)}
    from_text = work.train(config).weights
    assert json.loads(from_text.pop("tokenizer/tokenizer.json").tobytes())["model"]["type"] == "BPE"
    from_tokens = work.train(config | {"data": tokens | {"end_token": tokenizer.eos_token_id}}).weights
    assert_same_weights(from_text, from_tokens)


def test_jobs_share_the_cache_and_it_notices_a_changed_file(work):
    work.env["XDG_CACHE_HOME"] = str(work.path / "cache")
    book = work.path / "book.txt"
    book.write_text(real_text(3000))
    config = work.config(from_scratch(book.name))
    jobs = [work.start("--config", config, "--cpu", 2, "--output", f"job-{i}", "--json") for i in range(3)]
    losses = {json.loads(job.communicate()[0])["val_loss"] for job in jobs}
    (entry,) = work.path.glob("cache/gputrain/tokens/*.npy")
    assert len(losses) == 1
    assert np.load(entry).astype(np.uint8).tobytes() == book.read_bytes()

    written = entry.stat().st_mtime_ns
    assert work.train(from_scratch(book.name), "--cpu", 2).json["val_loss"] in losses
    assert entry.stat().st_mtime_ns == written
    entry.write_bytes(entry.read_bytes()[:500])
    assert work.train(from_scratch(book.name), "--cpu", 2).json["val_loss"] in losses

    before = book.stat()
    book.write_text(book.read_text().swapcase())
    os.utime(book, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert work.train(from_scratch(book.name), "--cpu", 2).json["val_loss"] not in losses


def test_a_link_to_a_file_without_an_extension_is_read_by_its_own_name(work, torch, transformers):
    save_base(work, torch, transformers)
    write_lines(work.path / "a.jsonl", [{"prompt": f"{i}", "completion": "b"} for i in range(40)])
    for number, link in enumerate([work.path / "a.jsonl", work.path / "base/tokenizer.json"]):
        link.symlink_to(link.rename(work.path / str(number)))
    assert "packs 36 examples" in work.train(from_scratch("a.jsonl", tokenizer="base/tokenizer.json")).err


def test_the_reports_samples_stay_text(work):
    pairs = [{"prompt": "<script>", "completion": "</td><b>"}] * 40
    run = work.train(from_scratch(write_lines(work.path / "a.jsonl", pairs)))
    samples = (run.folder / "report.html").read_text().partition("<h2>Samples</h2>")[2]
    assert "<script>" in html.unescape(samples) and "</td><b>" in html.unescape(samples)
    assert "<script>" not in samples and "<b>" not in samples


def test_text_without_a_tokenizer_names_the_key(work):
    (work.path / "a.txt").write_text(real_text(3000))
    assert "data.tokenizer" in work.train(from_scratch("a.txt", tokenizer=None), code=2).err
