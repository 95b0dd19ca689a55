"""Validation holds no training sample, in training and in `eval`."""

import json
import random
import shutil

import numpy as np
import pytest
from samples import (
    LINEAR,
    MLP,
    PAIRS,
    again,
    job,
    noise_rows,
    noise_table,
    score,
    setting,
    tuning,
    two_classes,
    write_noise,
    write_table,
)
from texts import write_lines


@pytest.mark.parametrize("kind", ["table", "arrays", "groups", "times"])
def test_noise_that_was_pasted_in_twice_scores_as_noise(work, kind):
    rows = noise_rows(200) * 2
    data = noise_table(work, rows)
    if kind != "table":
        inputs, labels = np.array([row[:-1] for row in rows]), np.array([row[-1] == "a" for row in rows], int)
        data = {"format": "npy", "train": work.arrays("t", inputs, labels)}
        np.save(work.path / "key.npy", np.arange(400) // 5)
        data |= {"groups": {"split_by": "key.npy"}, "times": {"split_order": "key.npy"}}.get(kind, {})
    run = work.train(job(MLP, data | {"val_fraction": 0.25}, epochs=15, batch_size=32))
    assert run.json["train_loss"] < 0.05
    assert run.json["val_accuracy"] < 0.7
    assert run.json["val_samples"] in range(99, 102)
    assert score(work, run.folder / "model.safetensors").json["accuracy"] == run.json["val_accuracy"]


def test_a_table_of_few_values_repeats_by_nature(work):
    data = write_table(work, "a,b,y", [["xyz"[i % 3], i % 4, "ab"[i % 2]] for i in range(120)])
    assert work.train(job(LINEAR, data)).json["val_samples"] == 12
    shutil.copy(work.path / "t.csv", work.path / "v.csv")
    assert work.train(job(LINEAR, data | {"val": "v.csv"})).json["val_samples"] == 120


def sides_of(run):
    """Returns the contents of the pictures on each side of a run's split."""
    lines = [line.split() for line in (run.folder / "files.txt").read_text().splitlines()[1:]]
    return [
        {(run.folder.parent / "p" / line[-1].strip('"')).read_bytes() for line in lines if line[0] == side}
        for side in ("train", "val")
    ]


def pictures_of(work, kind, **options):
    data = two_classes(work, **options)
    return lambda: job(LINEAR, list_pictures(work, kind, data) | {"val_fraction": 0.3})


def list_pictures(work, kind, data):
    files = sorted(file.relative_to(work.path / "p") for file in (work.path / "p").glob("*/*"))
    table = write_table(work, "file,y", [[file, file.parent] for file in files])
    return table | data | {"image_column": "file"} if kind == "manifest" else data


@pytest.mark.parametrize("kind", ["folders", "manifest"])
def test_copies_of_a_picture_stay_on_one_side(work, kind):
    config = pictures_of(work, kind)
    for file in list((work.path / "p").glob("*/*")):
        shutil.copy(file, file.with_name("copy-" + file.name))
    run = work.train(config())
    trained, validated = sides_of(run)
    assert (len(trained), len(validated), trained & validated) == (14, 6, set())
    # A repair parts two copies, and the run keeps its split.
    write_noise(work.path / "new", 1, 9)
    shutil.copy(work.path / "new/9-0.png", work.path / "p/a/0-0.png")
    assert "other contents" in again(work, run, *setting("train.epochs=2")).err


def test_pictures_that_differ_between_their_hashed_blocks_are_no_copies(work):
    two_classes(work, 4, "p/train", shape=(128, 128))
    shutil.copytree(work.path / "p/train", work.path / "p/val")
    config = job(LINEAR, {"format": "images", "path": "p", "size": 8})
    assert "8 of the validation set's 8 samples have a copy" in work.train(config, code=2).err
    for file in (work.path / "p/val").glob("*/*"):
        file.write_bytes(file.read_bytes() + bytes(20_000) + b"\1" + bytes(2000))
        with open(str(file).replace("/val/", "/train/"), "ab") as original:
            original.write(bytes(20_000) + b"\2" + bytes(2000))
    assert "a copy" not in work.train(config).err


@pytest.mark.parametrize("kind", ["table", "arrays", "examples", "documents", "excerpt", "tokens"])
def test_a_given_validation_set_may_overlap_only_a_little(work, kind):
    rows = noise_rows(300)
    texts = ["".join(random.Random(i).choices("abcdefgh", k=40)) for i in range(300)]

    def write(name, indices):
        if kind == "table":
            return noise_table(work, [rows[i] for i in indices], f"{name}.csv")["train"]
        if kind == "arrays":  # The two sets have different types.
            inputs = np.array([rows[i][:-1] for i in indices], np.float32 if name == "t" else np.float64)
            return work.arrays(name, inputs, np.array(indices) % 2)
        if kind in ("examples", "documents"):
            key = {"examples": "completion", "documents": "text"}[kind]
            return write_lines(work.path / f"{name}.jsonl", [{"prompt": "?", key: texts[i]} for i in indices])
        text = "".join(texts[i] for i in indices)
        (work.path / f"{name}.txt").write_text(text)
        np.save(work.path / f"{name}.npy", np.frombuffer(text.encode(), np.uint8))
        return name + {"excerpt": ".txt", "tokens": ".npy"}[kind]

    def train(val, *changes, code=0):
        form = {"table": "csv", "arrays": "npy", "tokens": "tokens"}.get(kind, "text")
        config = tuning(work) if form in ("text", "tokens") else job(LINEAR, {})
        config["data"] = {"format": form, "train": write("t", range(200))} | (
            {"target": "y"} if form == "csv" else {}
        )
        config["data"]["val"] = write("v", val) if val else config["data"]["train"]
        return work.train(config, *setting("train.max_steps=1", *changes), code=code)

    assert "data.allow_overlap" in train(range(170, 270), code=2).err
    assert "a copy in the training set" in train(range(170, 270), "data.allow_overlap=true").err
    assert train(range(196, 296)).json["val_samples"] > 0
    assert "both trained and validated on" in train(None).err


def test_repeated_examples_stay_on_one_side(work):
    rows = [{"prompt": "?", "completion": f"{i:02}"} for i in range(20)]
    run = work.train(tuning(work, rows * 5))
    # Two of the twenty are held out, five times each, with an end token after their two digits.
    assert score(work, run.folder).json["tokens"] == 2 * 5 * 3
    single = [
        score(work, run.folder, "--data", write_lines(work.path / "one.jsonl", [row])).json["loss"]
        for row in rows
    ]
    assert any((a + b) / 2 == pytest.approx(run.json["val_loss"], rel=1e-5) for a in single for b in single)


@pytest.mark.unsanitized
@pytest.mark.parametrize("stream", [False, True])
def test_text_that_was_pasted_in_twice_is_not_learned_where_it_is_held_out(work, stream):
    (work.path / "a.txt").write_text("".join(random.Random(0).choices("abcdefghijklmnop", k=2003)) * 2)
    data = {"format": "text", "train": "a.txt", "tokenizer": "bytes", "context": 16, "val_fraction": 0.2}
    layers = [{"embedding": {"width": 48, "positions": False}}, {"transformer": {"heads": 4, "rotary": True}}]
    run = work.train(job([*layers, {"linear": "auto"}], data | {"stream": stream}, epochs=80, batch_size=32))
    assert "of text that is held out too" in run.err
    assert run.json["train_loss"] < 1
    assert run.json["val_perplexity"] > 16


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("d", "d/val.jsonl"),
        ("d/*.jsonl", "d/val.jsonl"),
        ("d", "d/v*.jsonl"),
        ("d/train.jsonl", "d"),
        ("d/t*", "d"),
    ],
)
def test_a_folder_or_pattern_does_not_take_in_the_other_set(work, train, val):
    (work.path / "d").mkdir()
    write_lines(work.path / "d/val.jsonl", PAIRS[30:])
    config = tuning(work, PAIRS[:30], "d/train.jsonl")
    expected = work.train(config, *setting("data.val=d/val.jsonl")).json["val_loss"]
    assert work.train(config, *setting(f"data.train={train}", f"data.val={val}")).json["val_loss"] == expected


def test_a_pattern_of_tokens_does_not_take_in_the_validation_file(work):
    for seed, name in enumerate(["train", "val"]):
        np.save(work.path / f"{name}.npy", np.random.default_rng(seed).integers(0, 256, 600))
    config = tuning(work) | {"data": {"format": "tokens", "train": "*.npy", "val": "val.npy", "context": 64}}
    assert work.train(config).json["steps"] == 599 // 64 // 2


@pytest.mark.parametrize("keeps_checkpoints", [True, False])
def test_eval_refuses_a_table_that_was_sorted(work, keeps_checkpoints):
    rows = noise_rows(60)
    run = work.train(job(LINEAR, noise_table(work, rows)))
    if not keeps_checkpoints:
        shutil.rmtree(run.folder / "checkpoints")
    assert score(work, run.folder).json["loss"] == pytest.approx(run.json["val_loss"])
    assert "has changed" in score(work, run.folder, *setting("data.split_seed=1"), code=2).err
    noise_table(work, sorted(rows, key=str))
    for flags in [], ["--data", "run.yaml"]:
        assert "has changed" in score(work, run.folder, *flags, code=2).err
    assert score(work, run.folder, "--data", "t.csv").json["samples"] == 60


def test_eval_refuses_changed_text_at_any_context(work):
    run = work.train(tuning(work))
    longer = setting("data.context=100")
    assert score(work, run.folder, *longer).json["loss"] == pytest.approx(run.json["val_loss"], rel=1e-5)
    write_lines(work.path / "d.jsonl", PAIRS[::-1])
    for flags in [], longer:
        assert "has changed" in score(work, run.folder, *flags, code=2).err


@pytest.mark.parametrize(("kind", "suffix"), [("folders", "png"), ("folders", "bmp"), ("manifest", "png")])
def test_pictures_are_compared_by_their_contents(work, kind, suffix):
    run = work.train(pictures_of(work, kind, suffix=suffix)())
    sizes = {file: file.stat().st_size for file in (work.path / "p").glob("*/*")}
    write_noise(work.path / "other", 20, 5, suffix)
    for file, other in zip(sizes, (work.path / "other").iterdir(), strict=True):
        assert shutil.copy(other, file).stat().st_size == sizes[file]
    assert "has changed" in score(work, run.folder, code=2).err
    assert "has changed" in again(work, run, *setting("train.epochs=2"), code=2).err


def test_eval_knows_a_table_that_was_moved(work):
    rows = noise_rows(60)
    config = job(LINEAR, noise_table(work, rows))
    run = work.train(config)
    for name, other in {"same": rows, "sorted": sorted(rows, key=str), "new": noise_rows(60, 1)}.items():
        data = noise_table(work, other, f"{name}.csv")
        (work.path / f"{name}.yaml").write_text(json.dumps(config | {"data": data}))
    assert score(work, run.folder, "--data", "same.yaml").json["loss"] == pytest.approx(run.json["val_loss"])
    assert score(work, run.folder, "--data", "new.yaml").json["samples"] == run.json["val_samples"]
    assert "has changed" in score(work, run.folder, "--data", "sorted.yaml", code=2).err
    more = setting("data.val_fraction=0.5")
    assert "has changed" in score(work, run.folder, "--data", "same.yaml", *more, code=2).err


def test_narrow_rows_that_agree_by_chance_are_no_copies(work):
    draw = np.random.default_rng(0)
    rows = [[f"s{i % 10}", round(draw.normal(15, 6), 1), draw.choice(["a", "b"])] for i in range(1000)]
    config = job(LINEAR, write_table(work, "shop,x,y", rows) | {"val_fraction": 0.2}, max_steps=1)
    assert work.train(config, *setting("data.split_by=shop")).json["val_samples"] == 200
    write_table(work, "shop,x,y", rows[:800])
    write_table(work, "shop,x,y", rows[800:], "v.csv")
    assert work.train(config, *setting("data.ignore=shop", "data.val=v.csv")).json["val_samples"] == 200


def test_text_that_repeats_many_times_is_no_licence(work):
    page, *others = ("".join(random.Random(seed).choices("abcdefgh", k=600)) for seed in range(68))
    data = {"format": "text", "train": "a.txt", "tokenizer": "bytes", "context": 16}
    config = job([{"embedding": 8}, {"linear": "auto"}], data, max_steps=1)
    (work.path / "a.txt").write_text(page * 12)
    assert work.train(config).json["val_samples"] == 0
    (work.path / "a.txt").write_text("".join(page + "".join(others[i : i + 3]) for i in range(0, 57, 3)))
    (work.path / "v.txt").write_text(page + "".join(others[57:]))
    assert work.train(config, *setting("data.val=v.txt")).json["val_samples"] > 0
    (work.path / "v.txt").write_text(page)
    assert "a copy" in work.train(config, *setting("data.val=v.txt"), code=2).err


def test_batches_without_a_target_do_not_lower_the_training_loss(work, ranks):
    copy, other = ("".join(random.Random(k).choices("abcdefghijklmnop", k=k)) for k in (1500, 3000))
    (work.path / "a.txt").write_text(copy + other + copy)
    data = {"format": "text", "train": "a.txt", "tokenizer": "bytes", "context": 16, "val_fraction": 0.25}
    run = work.train(job([{"embedding": 8}, {"linear": "auto"}], data, batch_size=1), *ranks(1))
    assert "of text that is held out too" in run.err
    assert np.log(16) < run.json["train_loss"] < 4
