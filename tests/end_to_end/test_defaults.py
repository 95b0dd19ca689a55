"""What a config leaves open suits the job, or is refused."""

import json
import random
import shutil

import numpy as np
import pytest
from conftest import ROOT, tiny
from pictures import Image
from samples import (
    LINEAR,
    MLP,
    PAIRS,
    again,
    change_json,
    chat,
    job,
    resolved,
    score,
    setting,
    tuning,
    two_classes,
    write_noise,
    write_table,
)
from texts import write_lines


@pytest.mark.parametrize(("model", "rate"), [({}, 5e-5), ({"lora": 2}, 5e-4)])
def test_a_language_model_is_tuned_gently_and_resumes_by_its_own_command(work, model, rate):
    config = tuning(work, **model) | {"train": {"epochs": 4, "batch_size": 1}}
    run = work.train(config)
    began_with = resolved(run)
    assert (began_with["optimizer"]["lr"], began_with["optimizer"]["clip_norm"]) == (rate, 1)
    assert began_with["schedule"]["warmup_steps"] == run.json["steps"] // 10 > 0
    longer = again(work, run, *setting("train.epochs=9", "train.validate_every=2 epochs"))
    assert longer.json["resumed_from_step"] == run.json["steps"]
    assert resolved(longer)["schedule"] == began_with["schedule"]
    assert "optimizer.lr" in again(work, run, *setting("optimizer.lr=0.1"), code=2).err


def test_a_stated_rate_gets_no_warm_up_or_clipping(work):
    config = resolved(work.train(tuning(work), *setting("optimizer.lr=0.001", "train.epochs=9")))
    assert (config["optimizer"]["clip_norm"], config["schedule"]["warmup_steps"]) == (None, None)


@pytest.mark.parametrize(
    ("norm", "changes", "rate"),
    [
        ("layer_norm", [], 5e-5),
        ("batch_norm", [], 5e-4),
        ("layer_norm", ["model.freeze=['0', '1']"], 1e-3),
        ("layer_norm", ["optimizer=sgd"], 1e-3),
    ],
)
def test_the_rate_from_weights_suits_the_model(work, norm, changes, rate):
    config = tiny(model={"layers": [{"conv": {"channels": 4, "kernel": 3}}, norm, *LINEAR]})
    first = work.train(config)
    assert resolved(first)["optimizer"]["lr"] == 1e-3
    tuned = work.train(config, *setting(f"model.weights={first.folder}", "train.batch_size=null", *changes))
    assert resolved(tuned)["optimizer"]["lr"] == rate
    assert resolved(tuned)["train"]["batch_size"] == (72 if "optimizer=sgd" in changes else 16)


@pytest.mark.parametrize(("length", "context", "batch"), [(5, 64, 8), (2100, 2112, 8), (4000, 4032, 4)])
def test_the_context_holds_the_longest_example(work, length, context, batch):
    rows = [
        {"prompt": f"{i:05}" * (length // 5), "completion": "yes"} for i in range(9 if length > 5 else 99)
    ]
    config = tuning(work, rows) | {"train": {"max_steps": 1}, "optimizer": {"lr": 1e-5}}
    change_json(work.path / "base/config.json", max_position_embeddings=4096)
    if length > 5:  # Such a step would take long.
        described = work.command("model", "--config", work.config(config), "--cpu", 1, "--json").json
        assert described["input"] == [context]
        error = work.train(config, *setting("data.val_fraction=0.01", "train.accumulate=99"), code=2).err
        assert f"train.batch_size is {batch}," in error
    else:
        fitted = resolved(work.train(config))
        assert (fitted["data"]["context"], fitted["train"]["batch_size"]) == (context, batch)


def test_eval_lengthens_the_context_for_longer_examples(work):
    run = work.train(tuning(work))
    write_lines(work.path / "long.jsonl", [{"prompt": f"{i}" * 100, "completion": "yes"} for i in range(4)])
    assert resolved(run)["data"]["context"] == 64
    assert score(work, run.folder, "--data", "long.jsonl").json["tokens"] == 4 * 4
    assert (
        "data.context"
        in score(work, run.folder, "--data", "long.jsonl", *setting("data.context=64"), code=2).err
    )


def letters(work, *layers):
    (work.path / "a.txt").write_text("".join(random.Random(0).choices("abcdefghijklmnop", k=20000)))
    data = {"format": "text", "train": "a.txt", "tokenizer": "bytes", "context": 8}
    return job([{"embedding": {"width": 16}}, *layers, {"linear": "auto"}], data, batch_size=16)


@pytest.mark.unsanitized
def test_a_language_model_of_layers_does_not_see_its_answers(work):
    run = work.train(letters(work, {"transformer": 2}, "layer_norm"), *setting("train.epochs=4"))
    assert 15 < run.json["val_perplexity"] < 18


@pytest.mark.parametrize(
    "layer", ["batch_norm", {"group_norm": 2}, {"residual": [{"attention": {"heads": 2, "causal": False}}]}]
)
def test_a_layer_that_sees_later_tokens_is_refused(work, layer):
    assert "tokens that it is to predict" in work.train(letters(work, layer), code=2).err


def marked_edges(work, count=24):
    draw = np.random.default_rng(0)
    for i in range(count):
        pixels = draw.integers(0, 100, (8, 40), np.uint8)
        pixels[:, -3:] += np.uint8(150 * (i % 2))
        (work.path / f"p/{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(work.path / f"p/{i % 2}/{i}.png")
    return {"format": "images", "path": "p", "size": 8, "val_fraction": 0.3}


@pytest.mark.parametrize("size", [8, [4, 20]])
def test_a_model_sees_the_edges_of_wide_pictures(work, size):
    run = work.train(job(LINEAR, marked_edges(work, 60) | {"size": size}, epochs=10))
    assert run.json["val_accuracy"] == score(work, run.folder).json["accuracy"] == 1
    assert run.description["input_shape"] == [3, *np.broadcast_to(size, 2)]


@pytest.mark.parametrize(
    ("is_wide", "keys", "mode", "fraction"),
    [
        (False, {}, "squash", 1),
        (False, {"augment": {"resized_crop": True}}, "center", 0.875),
        (True, {"augment": {"resized_crop": True}}, "squash", 1),
        (True, {"crop_mode": "center"}, "center", 0.875),
        (True, {"crop_fraction": 0.9}, "center", 0.9),
    ],
)
def test_pictures_are_cropped_only_where_that_is_called_for(work, is_wide, keys, mode, fraction):
    run = work.train(job(LINEAR, (marked_edges if is_wide else two_classes)(work) | keys))
    data, rule = resolved(run)["data"], run.description["data"]["resize"]
    assert (data["crop_mode"], data["crop_fraction"]) == (mode, fraction)
    assert (rule.get("crop_mode", "center"), rule["crop_fraction"]) == (mode, fraction)
    assert again(work, run, *setting("train.epochs=2")).json["resumed_from_step"] == run.json["steps"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("model=resnet18", "unet"),
        ("model.layers=[global_avg_pool, {linear: auto}]", "unet"),
        ("data.crop_fraction=0.8", "sees all of each"),
        ("data.crop_mode=center", "sees all of each"),
    ],
)
def test_masks_refuse_what_cannot_learn_them(work, change, cause):
    stored = ROOT / "tests/formats/2/masks"
    data = {"format": "images", "path": str(stored / "images"), "masks": str(stored / "masks"), "size": 32}
    config = job([{"conv": {"channels": "auto", "kernel": 1}}], data)
    assert cause in work.train(config, *setting(change), code=2).err


ROW_NUMBERS = {
    "in order": np.arange(1000, 1200),
    "backwards": np.arange(200, 0, -1),
    "shuffled": np.random.default_rng(0).permutation(200),
    "with gaps": np.arange(200) * 3 // 2,
    "pasted twice": np.arange(200) % 100,
    "one twice": np.random.default_rng(0).permutation(np.arange(200) % 199),
}


@pytest.mark.parametrize("numbers", ROW_NUMBERS)
def test_row_numbers_are_no_input_unless_a_key_names_them(work, numbers):
    rows = [[number, np.sin(i), "ab"[i // 100]] for i, number in enumerate(ROW_NUMBERS[numbers])]
    config = job(LINEAR, write_table(work, "n,x,y", rows), max_steps=1)
    assert "'n' only numbers the rows" in work.train(config, code=2).err
    if numbers == "in order":
        for key, inputs in {"numeric": 2, "split_order": 2, "ignore": 1, "id": 1}.items():
            assert work.train(config, *setting(f"data.{key}=n")).description["input_shape"] == [inputs]


@pytest.mark.parametrize(
    ("name", "is_sorted", "code"),
    [
        ("id_patient", False, 2),
        ("uid", False, 2),
        ("row_number", True, 2),
        ("price index", False, 0),
        ("area", True, 0),
    ],
)
def test_numbers_far_apart_are_judged_by_their_name(work, name, is_sorted, code):
    numbers = 10 * (np.arange(60) if is_sorted else np.random.default_rng(0).permutation(60))
    rows = [["" if i == 7 else number, np.sin(i), "ab"[i // 30]] for i, number in enumerate(numbers)]
    config = job(LINEAR, write_table(work, f"{name},x,y", rows) | {"missing": "fill"}, max_steps=1)
    assert ("only numbers the rows" in work.train(config, code=code).err) == bool(code)


def test_hours_and_ages_are_no_row_numbers(work):
    rows = [[i % 24, 18 + i * 7 % 60, "ab"[i % 2]] for i in range(200)]
    run = work.train(job(LINEAR, write_table(work, "hour,age,y", rows), max_steps=1))
    assert run.description["input_shape"] == [2]


@pytest.mark.parametrize("kind", ["table", "arrays"])
def test_whole_prices_are_no_classes(work, kind):
    x = np.random.default_rng(0).normal(size=400).round(3)

    def config(y):
        if kind == "table":
            return job(LINEAR, write_table(work, "x,y", zip(x, y, strict=True)), max_steps=1)
        return job(LINEAR, {"format": "npy", "train": work.arrays("t", x[:, None], y)}, max_steps=1)

    prices = (200 + 40 * x).astype(int)
    assert "set train.loss to mse" in work.train(config(prices), code=2).err
    work.train(config(prices), *setting("train.loss=cross_entropy"))
    assert work.train(config(np.arange(400) % 50)).description["output_shape"] == [50]


def months(work, spelling):
    rows = [
        [spelling.format(m=i // 3 % 12 + 1, y=2021 + i // 36, yy=21 + i // 36), i % 7, i] for i in range(108)
    ]
    data = write_table(work, "month,x,y", rows) | {"split_order": "month", "val_fraction": 0.25}
    return job(LINEAR, data, max_steps=1, loss="l1")


@pytest.mark.parametrize("spelling", ["{m:02}.{y}", "{m}.{y}", "{m:02}/{y}", "{m}-{y}"])
def test_months_are_held_out_in_their_order(work, spelling):
    expected = work.train(months(work, "{y}-{m:02}")).json["val_loss"]
    assert work.train(months(work, spelling)).json["val_loss"] == expected


@pytest.mark.parametrize("spelling", ["{m:02}{y}", "15{m:02}{y}", "{m:02}.{yy}", "{y}.{m}"])
def test_dates_that_pass_for_numbers_order_no_split(work, spelling):
    assert "would be out of order" in work.train(months(work, spelling), code=2).err


def labelled(work, cells):
    write_noise(work.path / "p", 12, 0)
    rows = [[f"p/0-{i}.png", '"' + cells[i % len(cells)].replace('"', '""') + '"'] for i in range(12)]
    data = write_table(work, "file,y", rows) | {"format": "images", "image_column": "file", "size": 8}
    return job(LINEAR, data | {"label_separator": ","})


@pytest.mark.parametrize(
    "cells",
    [
        ["['dog', 'blue sky']", "['sea']", "[]"],
        ['["dog","blue sky"]', '["sea"]'],
        ["['dog' 'blue sky']", "['sea']"],
        ["('dog', 'blue sky')", "('sea',)", "{'dog'}", "set()"],
        ["[dog, blue sky]", "sea"],
    ],
)
def test_a_list_of_labels_may_be_written_as_python_does(work, cells):
    assert work.train(labelled(work, cells)).description["data"]["class_names"] == ["blue sky", "dog", "sea"]


def test_na_is_no_label_and_a_list_is_no_class(work):
    config = labelled(work, ["dog,sea", "sea", "NA", "dog,nan"])
    assert "a missing value" in work.train(config, code=2).err
    kept = work.train(config, *setting("data.missing=drop"))
    assert kept.description["data"]["class_names"] == ["dog", "sea"]
    config = labelled(work, ["['dog']", "['dog', 'sea']"])
    assert "data.label_separator" in work.train(config, *setting("data.label_separator=null"), code=2).err


def test_a_sweep_ranks_quantities_in_their_own_units(work):
    draw = np.random.default_rng(0)
    for name, outliers in {"clean": 0, "dirty": 6, "val": 0}.items():
        x = draw.normal(size=200)
        y = np.where(np.arange(200) < outliers, 200, draw.normal(3 * x))
        data = write_table(work, "x,y", zip(x, y, strict=True), f"{name}.csv")
    config = work.config(job(LINEAR, data | {"val": "val.csv"}, loss="mse", epochs=5))
    flags = ["--cpu", 1, "--sweep", "data.train=dirty.csv,clean.csv", "--output", "s", "--json"]
    best, other = work.command("sweep", "--config", config, *flags).json["runs"]
    assert "clean" in best["settings"]["data.train"]
    assert best["monitor"] == other["monitor"] == "val_mae"
    assert best["best"] == pytest.approx(score(work, best["folder"]).json["mae"], rel=1e-5)


def test_numbered_folders_are_the_classes_of_a_model_without_names(work, torch, timm):
    model = timm.create_model("resnet18", num_classes=12).eval()
    model.fc.bias.data[10] = 100
    model.pretrained_cfg["input_size"] = (3, 32, 32)
    timm.models._hub.save_for_hf(model, work.path / "published", safe_serialization=True)
    for label in range(12):
        write_noise(work.path / f"p/{label}", 9 if label == 10 else 1, label)
    assert score(work, "published", "--data", "p").json["accuracy"] == 9 / 20
    for folder in list((work.path / "p").iterdir()):
        folder.rename(folder.with_name(f"class{folder.name}"))
    assert "number alone" in score(work, "published", "--data", "p", code=2).err


@pytest.mark.parametrize("name", ["d.jsonl.txt", "d.md"])
def test_json_under_the_name_of_plain_text_is_refused(work, name):
    for rows in PAIRS, [{"question": "q", "answer": "a"}] * 2:
        assert "rename it to end in .jsonl" in work.train(tuning(work, rows, name), code=2).err


def test_an_answer_with_a_false_weight_is_not_learned(work):
    def train(weight, code=0):
        rows = [chat(f"{i}?", "yes") for i in range(9)] + [
            chat(f"{i}!", "bah", weight=weight) for i in range(9)
        ]
        return work.train(tuning(work, rows), code=code)

    assert train(False).json["train_loss"] == train(0).json["train_loss"] != train(True).json["train_loss"]
    for weight in "0", 0.5:
        assert "has the weight" in train(weight, code=2).err


def test_a_tokenizer_that_means_other_tokens_is_refused(work):
    config = tuning(work)
    shutil.copytree(work.path / "base", work.path / "other")
    tokenizer = json.loads((work.path / "base/tokenizer.json").read_text())
    vocabulary = {text: 255 - token for text, token in tokenizer["model"]["vocab"].items()}
    change_json(work.path / "other/tokenizer.json", model=tokenizer["model"] | {"vocab": vocabulary})
    assert "another meaning" in work.train(config, *setting("data.tokenizer=other"), code=2).err


def test_one_file_in_another_encoding_is_to_be_converted(work):
    config = tuning(work)
    (work.path / "d").mkdir()
    (work.path / "d/a.txt").write_text("café " * 99, "cp1252")
    assert "data.encoding=cp1252" in work.train(config, *setting("data.train=d"), code=2).err
    (work.path / "d/b.txt").write_text("café " * 99, "utf-8")
    error = work.train(config, *setting("data.train=d"), code=2).err
    assert "a.txt" in error and "iconv -f cp1252" in error and "data.encoding" not in error


def test_generate_says_why_it_has_ended(work):
    config = tuning(work, [{"prompt": row["prompt"], "completion": "a"} for row in PAIRS])
    run = work.train(config, *setting("optimizer.lr=0.05", "train.epochs=40"))
    command = ["generate", run.folder, "--prompt", "q1", "--cpu", 1, "--json", "--max-tokens"]
    whole, cut = work.command(*command, 9), work.command(*command, 1)
    assert (whole.json["text"], whole.json["finish_reason"], whole.err) == ("a", "stop", "")
    assert cut.json["finish_reason"] == "length" and "--max-tokens" in cut.err


@pytest.mark.parametrize("key", ["hidden_size", "intermediate_size", "num_attention_heads", "vocab_size"])
def test_an_absurd_size_in_a_published_config_is_named(work, key):
    config = tuning(work, lora=2)
    change_json(work.path / "base/config.json", **{key: 2**24 - 8, "head_dim": 4})
    for error in work.train(config, code=2).err, score(work, "base", "--data", "d.jsonl", code=2).err:
        assert "bad_alloc" not in error and "Config::set" not in error


def test_a_model_from_scratch_keeps_its_defaults(work):
    config = resolved(work.train({"model": {"layers": MLP}, "data": tiny()["data"] | {"samples": 300}}))
    assert (config["optimizer"]["lr"], config["optimizer"]["clip_norm"]) == (1e-3, None)
    assert (config["train"]["batch_size"], config["schedule"]["warmup_steps"]) == (256, None)
