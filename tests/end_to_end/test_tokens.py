"""Files of tokens: their formats, their faults, and what a run on them reports."""

import gzip

import numpy as np
import pytest
from conftest import tiny
from running import Live, assert_same_weights, peak_kib, resume

TOKENS = np.random.default_rng(0).integers(0, 300, 1000)
LAYERS = [{"embedding": 16}, {"transformer": {"heads": 2, "causal": True}}, {"linear": "auto"}]


def on_tokens(train, **data):
    return tiny(
        model={"layers": LAYERS},
        data={"format": "tokens", "train": train, "context": 12, "classes": 300} | data,
        train={"epochs": 1, "batch_size": 8},
    )


def llm_c_file(tokens, dtype="<u2", count=None):
    header = np.zeros(256, "<i4")
    header[:3] = (20240520, 1, 0) if dtype == "<u2" else (20240801, 7, 0)
    header[2] = count or len(tokens)
    return header.tobytes() + tokens.astype(dtype).tobytes()


def test_every_format_gives_the_same_run(work):
    for name, dtype in {"long": "<i8", "short": "<u2", "big-endian": ">i4"}.items():
        np.save(work.path / f"{name}.npy", TOKENS.astype(dtype))
    np.save(work.path / "row.npy", TOKENS[None])
    TOKENS.astype("<u2").tofile(work.path / "nanogpt.bin")
    (work.path / "gpt2.bin").write_bytes(llm_c_file(TOKENS))
    (work.path / "llama3.bin").write_bytes(llm_c_file(TOKENS, "<u4"))
    for number, part in enumerate(np.split(TOKENS, [7, 500])):
        (work.path / f"shard_{number}.bin").write_bytes(llm_c_file(part))
    expected = work.train(on_tokens("long.npy")).weights
    files = ["short.npy", "big-endian.npy", "row.npy", "nanogpt.bin", "gpt2.bin", "llama3.bin", "shard_*.bin"]
    for train in [*files, [f"shard_{number}.bin" for number in range(3)]]:
        assert_same_weights(work.train(on_tokens(train)).weights, expected)
    assert_same_weights(work.train(on_tokens("shard_*.bin", stream=True)).weights, expected)
    assert_same_weights(work.train(on_tokens("long.npy", classes=None)).weights, expected)


def test_a_run_reports_perplexity_and_tokens_per_second(work, ranks):
    np.save(work.path / "tokens.npy", TOKENS)
    run = work.train(on_tokens("tokens.npy", val_fraction=0.25), *ranks(2), "--set", "output.log_every=1")
    assert run.json["val_samples"] == round(999 // 12 / 4)
    assert run.json["val_perplexity"] == pytest.approx(np.exp(run.json["val_loss"]), rel=1e-6)
    assert run.metrics("val_perplexity") == [pytest.approx(run.json["val_perplexity"])]
    assert run.json["tokens_per_s"] == pytest.approx(12 * run.json["samples_per_s"], rel=1e-3)
    assert "tokens/s" in run.err
    assert "language model" in work.command("export", run.folder, "--onnx", "model.onnx", code=2).err


def test_eval_weighs_each_token_alike_on_any_number_of_ranks(work, ranks):
    tokens = np.where(TOKENS % 3 == 0, 0, TOKENS)
    np.save(work.path / "tokens.npy", tokens)
    config = on_tokens("tokens.npy", val="tokens.npy", ignore_label=0)
    run = work.train(config)
    assert "is both trained and validated on" in run.err
    for count in 1, 2, 3:
        scored = work.command("eval", run.folder, *ranks(count), "--json").json
        assert scored["tokens"] == np.count_nonzero(tokens[1 : 1 + 999 // 12 * 12])
        assert scored["loss"] == pytest.approx(run.json["val_loss"], rel=1e-5)
        assert scored["perplexity"] == pytest.approx(run.json["val_perplexity"], rel=1e-4)
    assert "positions" in work.command("eval", run.folder, "--cpu", 1, "--set", "data.context=13", code=2).err


def test_the_largest_token_gives_the_vocabulary(work):
    np.save(work.path / "tokens.npy", TOKENS)
    run = work.train(on_tokens("tokens.npy", classes=None))
    assert "makes the vocabulary 300" in run.err


def test_an_end_token_is_inherited_unless_it_is_turned_off(work):
    np.save(work.path / "tokens.npy", TOKENS % 9)
    source = {"model": {"from": str(work.train(on_tokens("tokens.npy", end_token=5)).folder)}}
    for stated, expected in (None, 5), ("none", None):
        run = work.train(on_tokens("tokens.npy", end_token=stated) | source)
        assert run.description["data"]["tokens"]["end_token"] == expected


FAULTS = {
    "outside.npy": (np.where(np.arange(1000) == 617, 300, TOKENS), "has the token 300 at index 617"),
    "negative.npy": (np.where(np.arange(1000) == 5, -1, TOKENS), "has the token -1 at index 5"),
    "rows.npy": (TOKENS.reshape(10, 100), "tokens have one axis"),
    "floats.npy": (TOKENS.astype(np.float32), "does not hold integers"),
    "few.npy": (TOKENS[:12], "a window needs 13"),
    "cut.bin": (llm_c_file(TOKENS, count=2000), "its header says 2000"),
    "wide.bin": (TOKENS.astype("<u4").tobytes(), "does not seem to hold tokens of 16 bits"),
    "packed.bin": (gzip.compress(llm_c_file(TOKENS), mtime=0), "is gzipped"),
    "words.txt": (b"Some words.", "is neither a .npy nor a .bin"),
    "none_*.bin": (None, "no file matches"),
    ".": (None, "is a folder"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_file_is_named_with_its_fault(work, name):
    content, words = FAULTS[name]
    if isinstance(content, bytes):
        (work.path / name).write_bytes(content)
    elif content is not None:
        np.save(work.path / name, content)
    assert words in work.train(on_tokens(name), code=2).err


def sparse_tokens(file, count):
    return np.lib.format.open_memmap(file, "w+", np.uint16, (count,))


@pytest.mark.unsanitized
def test_ten_billion_tokens_need_little_memory(work):
    sparse_tokens(work.path / "huge.npy", 10**10)
    np.save(work.path / "val.npy", TOKENS)
    config = on_tokens("huge.npy", val="val.npy", context=64)
    config["train"]["validate_every"] = "20 steps"
    live = Live(work, config, "--cpu", 1).until()
    assert peak_kib([live.pid, *live.workers]) < 200 << 10
    assert live.stop().json["steps"] >= 20


def test_a_bad_token_deep_in_a_large_file_ends_the_run_with_a_checkpoint(work):
    tokens = sparse_tokens(work.path / "large.npy", 1 << 26)
    tokens[1234] = 5000
    tokens.flush()
    np.save(work.path / "val.npy", TOKENS)
    config = on_tokens("large.npy", val="val.npy")
    config["train"] |= {"shuffle": False, "max_steps": 20}
    run = work.train(config, code=2)
    assert "has the token 5000 at index 1234" in run.err
    tokens[1234] = 0
    tokens.flush()
    resumed = resume(work, "--cpu", 1, folder=run.folder)
    assert (resumed.json["resumed_from_step"], resumed.json["steps"]) == (1234 // (8 * 12), 20)


def test_a_run_that_saves_nothing_writes_no_weights(work):
    config = tiny(
        model={"layers": LAYERS}, data={"format": "synthetic", "context": 6, "classes": 50, "samples": 40}
    )
    run = work.train(config | {"output": {"save": False, "checkpoint_every": "1 step"}})
    assert run.json["status"] == "completed"
    assert not list(run.folder.rglob("*.safetensors"))
    assert "output.save" in work.command("eval", run.folder, "--cpu", 1, code=2).err
