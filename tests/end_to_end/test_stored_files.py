"""No output destroys a user's file, and what gputrain stores is checked when it is read."""

import json
import os
import shutil
import signal
import socket
import stat

import numpy as np
import pytest
from conftest import load_file, tiny
from pictures import Image
from running import wait_until
from samples import (
    LINEAR,
    PAIRS,
    again,
    change_json,
    contents_of,
    job,
    noise_rows,
    noise_table,
    score,
    setting,
    tuning,
    write_noise,
    write_table,
)
from texts import write_lines


@pytest.fixture
def table_run(work):
    run = work.train(job(LINEAR, noise_table(work, noise_rows(40))))
    shutil.copy(work.path / "t.csv", work.path / "new.csv")
    return run


def test_no_output_replaces_an_input_or_a_file_of_a_run(work, table_run):
    (work.path / "link.csv").symlink_to("t.csv")
    other = work.train(work.path / "run.yaml").folder
    before = contents_of(work.path)
    predict = ["predict", table_run.folder, "new.csv", "--cpu", 1, "--output"]
    export = ["export", table_run.folder, "--onnx"]
    for command, files in [
        (predict, ["t.csv", "link.csv", "new.csv", other / "summary.json", other / "logs/rank-0.log"]),
        (export, ["t.csv", table_run.folder / "config.yaml"]),
        (["compare", other, "--html"], [other / "report.html", "t.csv"]),
    ]:
        for file in files:
            assert "would be lost" in work.command(*command, file, "--overwrite", code=2).err
    assert contents_of(work.path) == before


@pytest.mark.parametrize("name", ["x.csv", "x.json", "x.npy", "x.onnx", "x.html", "tokens.npy"])
def test_an_output_replaces_only_its_own_kind_unless_told_to(work, table_run, name):
    (work.path / "a.txt").write_text("some text")
    command = {
        "x.onnx": ["export", table_run.folder, "--onnx"],
        "x.html": ["compare", table_run.folder, "--html"],
        "tokens.npy": ["tokenize", "a.txt", "--tokenizer", "bytes", "--output"],
    }.get(name, ["predict", table_run.folder, "new.csv", "--cpu", 1, "--output"])
    file = work.path / name
    file.write_text("my,own\n1,2\n")
    file.chmod(0o600)
    assert "--overwrite" in work.command(*command, name, code=2).err
    assert file.read_text() == "my,own\n1,2\n"
    assert work.command(*command, name, "--overwrite", "--json").json
    written = file.read_bytes()
    work.command(*command, name)
    assert file.read_bytes() == written != b"my,own\n1,2\n"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_true_values_are_not_taken_for_predicted_ones(work):
    data = write_table(work, "id,x,y", [[f"r{i}", i * 7 % 11, i / 4] for i in range(30)]) | {"id": "id"}
    run = work.train(job(LINEAR, data, loss="mse"))
    predict = ["predict", run.folder, "t.csv", "--cpu", 1, "--output"]
    for first in 0, 1234.31:
        write_table(work, "id,y", [[f"r{i}", round(first + i / 4, 2)] for i in range(1, 30)], "truth.csv")
        assert "would be lost" in work.command(*predict, "truth.csv", code=2).err
    for _ in range(2):
        work.command(*predict, "guesses.csv")


def test_a_run_resumes_beside_files_that_were_added_to_its_folder(work, table_run):
    work.command(
        "predict", table_run.folder, "new.csv", "--cpu", 1, "--output", table_run.folder / "guesses.csv"
    )
    (table_run.folder / "notes.partial").write_text("mine")
    assert again(work, table_run, *setting("train.epochs=2")).json["resumed_from_step"] > 0
    assert (table_run.folder / "notes.partial").read_text() == "mine"


def test_a_run_resumes_inside_its_folder_of_text(work):
    config = tuning(work, name="d.jsonl")
    shutil.move(work.path / "base", work.path.parent / f"{work.path.name}-base")
    run = work.train(config, *(flags := setting("data.train=.", f"model.from=../{work.path.name}-base")))
    assert again(work, run, *flags, *setting("train.epochs=2")).json["resumed_from_step"] > 0


@pytest.mark.parametrize("place", [-100, 300])
def test_damaged_weights_are_refused_and_a_resume_writes_them_again(work, table_run, place):
    file = table_run.folder / "best.safetensors"
    intact = file.read_bytes()
    damaged = bytearray(intact)
    damaged[place if place < 0 else intact.index(b'"mean') + place] ^= 1
    file.write_bytes(damaged)
    assert "best.safetensors" in score(work, table_run.folder, code=2).err
    assert (
        "best.safetensors"
        in work.train(work.path / "run.yaml", *setting(f"model.weights={file}"), code=2).err
    )
    again(work, table_run)
    assert file.read_bytes() == intact


def test_weights_that_another_program_has_saved_again_are_not_taken_for_damaged(work, table_run):
    safetensors = pytest.importorskip("safetensors", reason="needs safetensors")
    file = table_run.folder / "best.safetensors"
    with safetensors.safe_open(file, "numpy") as opened:
        metadata = opened.metadata()
    tensors = {name: 2 * tensor for name, tensor in load_file(file).items()}
    for _ in range(4):  # The library writes the keys in a random order.
        safetensors.numpy.save_file(tensors, file, metadata)
        assert score(work, table_run.folder).json["accuracy"] == table_run.json["val_accuracy"]


@pytest.mark.parametrize("key", ["class_names", "target_columns", "columns"])
def test_a_description_that_lacks_a_key_is_refused(work, table_run, key):
    save_file = pytest.importorskip("safetensors.numpy", reason="needs safetensors").save_file
    description = table_run.description
    assert not any("dates" in column for column in description["data"]["columns"])
    del description["data"][key]
    file = table_run.folder / "best.safetensors"
    save_file(table_run.weights, file, {"gputrain": json.dumps(description)})
    assert "damaged" in score(work, table_run.folder, code=2).err


def test_an_adapter_outlives_the_run_that_is_its_base(work):
    config = tuning(work) | {"optimizer": {"lr": 0.01}}
    full = work.train(config)
    adapter = work.train(config, *(flags := setting(f"model.from={full.folder}", "model.lora=2")))
    further = work.train(config, *setting(f"model.from={adapter.folder}"))
    overwrite = ["--config", "run.yaml", "--cpu", 1, "--overwrite", "--output", full.folder]
    assert "this run reads" in work.command(*overwrite, *setting(f"model.from={adapter.folder}"), code=2).err
    again(work, full, *setting("train.epochs=9"))
    assert score(work, adapter.folder).json["loss"] == pytest.approx(adapter.json["val_loss"], rel=1e-6)
    assert again(work, adapter, *flags, *setting("train.epochs=2")).json["resumed_from_step"] > 0
    shutil.rmtree(full.folder)
    assert again(work, adapter, *flags, *setting("train.epochs=3")).json["resumed_from_step"] > 0
    assert str(full.folder) in work.command(*overwrite[:-1], adapter.folder, *flags, code=2).err
    assert (adapter.folder / "model.safetensors").exists()
    shutil.rmtree(adapter.folder)
    moved = further.folder.rename(work.path / "moved")
    assert score(work, moved).json["loss"] == pytest.approx(further.json["val_loss"], rel=1e-6)


def test_a_refused_resume_writes_nothing(work):
    run = work.train(tuning(work, lora=2))
    before = contents_of(run.folder)
    base = work.path / "base/model.safetensors"
    base.write_bytes(base.read_bytes()[:-4] + bytes(4))
    assert "other weights" in again(work, run, *setting("train.epochs=3"), code=2).err
    assert contents_of(run.folder) == before


@pytest.mark.parametrize(
    "rope", [{"rope_scaling": None}, {"rope_scaling": {}}, {"rope_parameters": {"rope_theta": 500.0}}]
)
def test_a_published_model_resumes_by_its_own_command(work, rope):
    config = tuning(work)
    change_json(work.path / "base/config.json", **rope)
    assert again(work, work.train(config), *setting("train.epochs=2")).json["resumed_from_step"] > 0


@pytest.fixture
def cache(work):
    work.env["XDG_CACHE_HOME"] = str(work.path / "cache")
    return work.path / "cache/gputrain/tokens"


def test_the_token_cache_is_private_and_checked(work, cache):
    cache.mkdir(parents=True, mode=0o755)
    config = tuning(work)
    expected = work.train(config).json["val_loss"]
    assert not any(file.stat().st_mode & 0o077 for file in [cache, *cache.iterdir()])
    for file in [*cache.glob("*.npy"), *cache.glob("*.index")]:
        intact = file.read_bytes()
        file.write_bytes(intact[:140] + bytes(16) + intact[156:])
        assert work.train(config).json["val_loss"] == expected
        assert file.read_bytes() == intact


def test_the_token_cache_drops_what_is_stale(work, cache):
    config = tuning(work)
    work.train(config, *setting("data.train=" + write_lines(work.path / "gone.jsonl", PAIRS)))
    work.train(config, *setting("data.train=" + write_lines(work.path / "kept.jsonl", PAIRS)))
    kept = max(cache.glob("*.npy"), key=os.path.getmtime)
    work.train(config)
    (work.path / "gone.jsonl").unlink()
    write_lines(work.path / "d.jsonl", PAIRS[1:])
    dead = work.spawn("true")
    dead.wait()
    live = cache / f"a.npy@{socket.gethostname()}-{os.getpid()}.partial"
    for file in (
        live,
        cache / f"b.npy@{socket.gethostname()}-{dead.pid}.partial",
        cache / "c.npy",
        cache / "c.json",
    ):
        file.touch()
    work.train(config)
    assert len(list(cache.glob("*.npy"))) == 2 and kept.exists()
    assert list(cache.glob("*.partial")) == [live] and not list(cache.glob("*.json"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_export_leaves_the_earlier_model_whole_and_protected(work, number):
    options = {
        "hidden_size": 512,
        "intermediate_size": 2048,
        "num_hidden_layers": 8,
        "num_attention_heads": 4,
    }
    model = {"name": "llama", "options": options | {"vocab_size": 64}, "lora": 2}
    run = work.train(tiny(model=model, data={"format": "synthetic", "context": 4}, train={"max_steps": 1}))
    export = ["export", run.folder, "--hf", "out"]
    work.command(*export, "--adapter")
    before = contents_of(work.path / "out")
    process = work.start(*export, "--overwrite")
    while not list((work.path / "out").glob("model.safetensors@*")):
        assert process.poll() is None
    process.send_signal(number)
    assert process.wait() == -number
    assert before.items() <= contents_of(work.path / "out").items()
    assert "--overwrite" in work.command(*export, code=2).err
    work.command(*export, "--adapter", "--overwrite")
    assert contents_of(work.path / "out") == before


def test_masks_are_not_written_among_the_pictures_of_their_run(work):
    write_noise(work.path / "pictures", 8, 0, "jpg")
    (work.path / "masks").mkdir()
    for file in (work.path / "pictures").iterdir():
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(work.path / f"masks/{file.stem}.png")
    data = {"format": "images", "path": "pictures", "masks": "masks", "size": 8, "val_fraction": 0}
    run = work.train(job([{"conv": {"channels": "auto", "kernel": 1}}], data))
    predict = ["predict", run.folder, "pictures", "--cpu", 1, "--output"]
    for folder in "pictures", "pictures/guesses/":
        assert "name a folder outside" in work.command(*predict, folder, code=2).err
    assert len(list((work.path / "pictures").iterdir())) == 8
    work.command(*predict, run.folder / "guesses")


def test_an_export_replaces_all_shards_of_an_earlier_model(work, torch, transformers):
    run = work.train(tuning(work, lora=2))
    model = transformers.AutoModelForCausalLM.from_pretrained(work.path / "base")
    model.save_pretrained(work.path / "out", max_shard_size="4KB")
    assert len(list((work.path / "out").glob("*.safetensors"))) > 1
    work.command("export", run.folder, "--hf", "out", "--overwrite")
    assert [file.name for file in (work.path / "out").glob("*.safetensors*")] == ["model.safetensors"]


def test_an_export_takes_over_an_unfinished_folder_but_not_a_busy_or_full_one(work):
    run = work.train(tuning(work, lora=2))
    export = ["export", run.folder, "--hf", "out"]
    exports = [work.start(*export), work.start(*export, "--adapter")]
    assert sorted(process.wait() for process in exports) == [0, 2]
    assert len(list((work.path / "out").glob("*.safetensors"))) == 1
    (work.path / "out/.gputrain-export").touch()
    work.command(*export, "--adapter")
    assert "--overwrite" in work.command(*export, code=2).err
    (work.path / "out/README.md").write_text("mine")
    assert work.command(*export, "--overwrite", "--json").json["output"] == str(work.path / "out")
    names = {file.name for file in (work.path / "out").iterdir()}
    assert {"README.md", "model.safetensors"} <= names and not any(
        name.startswith((".", "adapter")) for name in names
    )
    before = contents_of(work.path / "base")
    assert "is an input too" in work.command("export", run.folder, "--hf", "base", "--overwrite", code=2).err
    assert contents_of(work.path / "base") == before


def test_a_limit_on_the_size_of_files_is_an_error_that_leaves_nothing(work):
    run = work.train(tuning(work))
    before = set(work.path.iterdir())
    limited = ["sh", "-c", 'ulimit -f 1 && exec "$@"', "-"]
    for command in (
        ["export", run.folder, "--hf", "out"],
        ["tokenize", "d.jsonl", "--tokenizer", "base", "--output", "t.npy"],
    ):
        assert "File too large" in work.command(*command, prefix=limited, code=1).err
    assert set(work.path.iterdir()) == before


def test_a_signal_leaves_no_half_written_tokens(work):
    (work.path / "a.txt").write_text("some words of text\n" * 3_000_000)
    process = work.start("tokenize", "a.txt", "--tokenizer", "bytes", "--output", "t.npy")
    wait_until(lambda: list(work.path.glob("*.partial")), pause=0.001)
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert [file.name for file in work.path.iterdir()] == ["a.txt"]
