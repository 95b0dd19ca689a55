"""Manifests, signals, splits and dates: each from files to `predict` and ONNX."""

import csv
import datetime
import io
import shutil

import numpy as np
import pytest
import yaml
from conftest import ROOT, tiny
from pictures import Image, config_for
from running import as_if_killed_after, assert_identical, assert_same_weights, resume

SMALL = config_for("")["model"]


def example(name, **sections):
    config = yaml.safe_load((ROOT / f"examples/{name}.yaml").read_text())
    for key, values in sections.items():
        config[key] = values if key == "model" else config.get(key, {}) | values
    return config


def write_table(file, header, rows):
    with file.open("w", newline="") as table:
        csv.writer(table).writerows([header, *rows])
    return file.name


def predictions(work, run, *inputs):
    work.command("predict", run.folder, *inputs, "--cpu", 1, "--output", "p.csv")
    return list(csv.DictReader(io.StringIO((work.path / "p.csv").read_text())))


def onnx_outputs(work, run, inputs):
    runtime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")
    work.command("export", run.folder, "--onnx", "model.onnx")
    return runtime.InferenceSession(work.path / "model.onnx").run(None, {"input": inputs.astype(np.float32)})[
        0
    ]


@pytest.fixture
def colours(work):
    """Writes pictures of one colour each to photos/, and returns them."""
    (work.path / "photos").mkdir()
    values = np.random.default_rng(0).choice([20, 60, 190, 230], (60, 3)).astype(np.uint8)
    for i, colour in enumerate(values):
        # The width differs, so that pictures of one colour are no copies of each other.
        Image.new("RGB", (20 + i, 12), tuple(colour)).save(work.path / f"photos/{i:02}.png")
    return values


def as_pictures(colours):
    return np.broadcast_to(colours[:, :, None, None] / 255, (len(colours), 3, 8, 8))


def test_pictures_with_several_labels(work, colours, ranks):
    flags = ranks(2)
    names, truth = np.array(["blue", "green", "red"]), colours[:, ::-1] > 128
    rows = [[f"photos\\{i:02}.png", "; ".join(names[row]), *row.astype(int)] for i, row in enumerate(truth)]
    write_table(work.path / "labels.csv", ["file", "tags", *names], rows)
    config = example(
        "labels",
        model=SMALL,
        data={"size": 8, "val_fraction": 0.3},
        optimizer={"lr": 0.05},
        train={"batch_size": 6, "monitor": "val_loss", "deterministic": True},
        output={"checkpoint_every": "20 steps", "keep": 9},
    )
    run = work.train(config, *flags)
    ours = np.array([[float(row[name]) for name in names] for row in predictions(work, run, "photos")])
    assert ((ours > 0.5) == truth).mean() > 0.95
    np.testing.assert_allclose(
        1 / (1 + np.exp(-onnx_outputs(work, run, as_pictures(colours)))), ours, atol=1e-5
    )
    scores = work.command("eval", run.folder, "--data", "labels.csv", "--cpu", 1, "--json").json
    assert [(label["name"], label["samples"]) for label in scores["labels"]] == [
        *zip(names, truth.sum(0), strict=True)
    ]

    config["data"] |= {"target": names.tolist(), "label_separator": None, "stream": True}
    config["train"]["loss"] = "bce"
    in_columns = work.train(config, *flags)
    assert_same_weights(in_columns.weights, run.weights)
    unbroken = work.train(config, *flags)
    as_if_killed_after(in_columns.folder, 40)
    resume(work, *flags, folder=in_columns.folder.name)
    assert_identical(in_columns.folder, unbroken.folder)


def test_a_quantity_from_pictures(work, colours):
    heights = 100 + colours[:, 1] / 4
    rows = [[f"{i:02}.png", f"p{i // 3}", height] for i, height in enumerate(heights)]
    write_table(work.path / "plants.csv", ["file", "plant", "height_cm"], rows)
    data = {"size": 8, "path": "photos", "val_fraction": 0.2}
    run = work.train(
        example("measurements", model=SMALL, data=data, optimizer={"lr": 0.05}, train={"batch_size": 6})
    )
    assert run.json["best"]["val_r2"] > 0.95 and run.json["val_samples"] == 12
    ours = [float(row["height_cm"]) for row in predictions(work, run, "photos")]
    np.testing.assert_allclose(ours, heights, atol=5)
    write_table(work.path / "new.csv", ["note", "file"], [["", "photos/07.png"], ["", "photos\\03.png"]])
    listed = [float(row["height_cm"]) for row in predictions(work, run, "new.csv")]
    assert listed == pytest.approx([ours[7], ours[3]], abs=1e-3)
    (work.path / "new.csv").rename(work.path / "list")
    shutil.copy(work.path / "photos/07.png", work.path / "scan")
    for nameless, expected in ("list", listed), ("scan", listed[:1]):
        found = [float(row["height_cm"]) for row in predictions(work, run, nameless)]
        assert found == pytest.approx(expected, abs=1e-3)
    assert len(predictions(work, run, "plants.csv", "--set", "data.path=photos")) == 60
    assert "data.path" in work.command("predict", run.folder, "plants.csv", "--cpu", 1, code=2).err
    write_table(work.path / "new.csv", ["note", "file"], [["", "photos/07.png"], ["lost", ""]])
    assert (
        "dropped 1 row"
        in work.command("predict", run.folder, "new.csv", "--cpu", 1, "--set", "data.missing=drop").err
    )
    write_table(work.path / "new.csv", ["note", "file"], [["", "photos"]])
    assert "photos" in work.command("predict", run.folder, "new.csv", "--cpu", 1, code=2).err
    np.testing.assert_allclose(onnx_outputs(work, run, as_pictures(colours))[:, 0], ours, atol=1e-3)


def test_a_manifest_of_classes_names_missing_and_repeated_files(work, colours):
    rows = [[f"photos/{i:02}.png", "red" if colour[0] > 128 else "other"] for i, colour in enumerate(colours)]
    config = config_for("", 8, train="a.csv", image_column="file", target="kind")
    config["data"]["path"] = None
    for extra, words in (
        (["./photos/07.png", "red"], "more than once"),
        (["photos/77.png", "red"], "cannot be found"),
    ):
        write_table(work.path / "a.csv", ["file", "kind"], [*rows, extra])
        message = work.train(config, code=2).err
        assert words in message and extra[0][-6:] in message
    write_table(work.path / "a.csv", ["file", "kind"], rows)
    assert [row["class"] for row in predictions(work, work.train(config), "photos")] == [
        kind for _, kind in rows
    ]


def validated(work, run):
    """Returns how many validation samples each class has."""
    return [
        entry["samples"] for entry in work.command("eval", run.folder, "--cpu", 1, "--json").json["classes"]
    ]


def test_signals_in_either_layout_split_by_group(work, torch, ranks):
    from safetensors.torch import load_file

    flags = ranks(1)
    people = np.arange(80) % 10
    recordings = (
        np.random.default_rng(0).normal(size=(80, 2, 37)) * [[1], [50]] + people[:, None, None]
    ).astype(np.float32)
    for name, array in {"recordings": recordings, "classes": people, "people": people}.items():
        np.save(work.path / f"{name}.npy", array)
    config = example("signals", data={"val_fraction": 0.3}, train={"epochs": 2, "deterministic": True})
    run = work.train(config, *flags)
    assert sorted(validated(work, run)) == 7 * [0] + 3 * [8]

    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv1d(2, 32, 7, padding=3, bias=False), nn.BatchNorm1d(32), nn.ReLU(), nn.MaxPool1d(4)),
        *(
            nn.Conv1d(32, 64, 5, padding=2, bias=False),
            nn.BatchNorm1d(64),
            nn.ReLU(),
            nn.AdaptiveAvgPool1d(1),
        ),
        nn.Linear(64, 10),
    ).eval()
    model.load_state_dict(load_file(run.folder / "best.safetensors"), strict=True)
    mean, std = (np.float32(run.description["normalize"][key])[:, None] for key in ("mean", "std"))
    assert std[1] > 10 * std[0]
    expected = model[-1](model[:-1](torch.from_numpy((recordings - mean) / std))[..., 0]).detach()
    work.command("predict", run.folder, "recordings.npy", "--cpu", 1, "--output", "p.npy")
    np.testing.assert_allclose(np.load(work.path / "p.npy"), expected.softmax(1), atol=1e-5)
    np.testing.assert_allclose(onnx_outputs(work, run, recordings), expected, atol=1e-4)

    np.save(work.path / "recordings.npy", recordings.transpose(0, 2, 1).copy())
    config["data"] |= {"layout": "nlc", "stream": True}
    assert_same_weights(work.train(config, *flags).weights, run.weights)


def test_a_signal_may_have_a_label_for_each_position(work):
    signals = np.random.default_rng(0).normal(size=(40, 2, 30)).astype(np.float32)
    data = {
        "format": "npy",
        "train": work.arrays("a", signals, signals.argmax(1)),
        "layout": "ncl",
        "stream": True,
    }
    model = {"layers": [{"conv1d": {"channels": "auto", "kernel": 1}}]}
    run = work.train(tiny(model=model, data=data, train={"epochs": 10}, optimizer={"lr": 0.1}))
    assert run.json["val_iou"] > 0.9
    assert onnx_outputs(work, run, signals).shape == (40, 2, 30)


START = datetime.datetime(2023, 12, 20, 15, 30)
SPELLINGS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.000Z",
    "%d/%m/%Y %H:%M",
    "%-m/%-d/%y %-I:%M %p",
    "%d.%m.%Y %H:%M",
]
SPELLINGS += ["%d-%b-%y %H:%M", "%A, %B %-d, %Y %-I:%M:%S %p", "%-d %B %Y, %H:%M", "%Y/%m/%d %H:%M+00:00"]


def dated_table(work, spelling, days=range(40)):
    order = np.random.default_rng(0).permutation(days).tolist()
    rows = [[(START + datetime.timedelta(day, 3600 * day)).strftime(spelling), day // 10] for day in order]
    data = {
        "format": "csv",
        "train": write_table(work.path / "a.csv", ["when", "period"], rows),
        "target": "period",
    }
    return tiny(data=data | {"split_order": "when", "val_fraction": 0.25}, train={"batch_size": 4})


def test_the_latest_rows_are_held_out_however_the_dates_are_spelt(work):
    first = work.train(dated_table(work, SPELLINGS[0]))
    assert validated(work, first) == [0, 0, 0, 10]
    assert (
        first.description["data"]["columns"][0]["dates"]["origin"]
        == (START - datetime.datetime(1970, 1, 1)).days
    )
    assert first.description["normalize"]["mean"] == pytest.approx([15.5 / 24 + 14.5 * 25 / 24])
    for spelling in SPELLINGS[1:]:
        assert_same_weights(work.train(dated_table(work, spelling)).weights, first.weights)


def test_an_ambiguous_date_is_settled_by_a_key_or_by_the_training_table(work):
    known = work.train(dated_table(work, "%d/%m/%Y"))
    dated_table(work, "%Y-%m-%d", range(12, 22))
    expected = predictions(work, known, "a.csv")
    config = dated_table(work, "%d/%m/%Y", range(12, 22))
    assert predictions(work, known, "a.csv") == expected
    assert "day and month are ambiguous" in work.train(config, code=2).err
    assert work.train(config, "--set", "data.date_order=dmy").json["val_samples"] == 3


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y.%m.%d"])
def test_a_year_of_two_digits_that_may_come_first_is_asked_about(work, spelling):
    config = dated_table(work, spelling)
    assert "year may come first or last" in work.train(config, code=2).err
    assert validated(work, work.train(config, "--set", "data.date_order=ymd")) == [0, 0, 0, 10]


def test_a_large_group_is_not_held_out_in_place_of_small_ones(work):
    rows = [[max(row, 29), row, row % 2] for row in range(40)]
    data = {
        "format": "csv",
        "train": write_table(work.path / "a.csv", ["group", "x", "y"], rows),
        "target": "y",
    }
    for seed in range(10):
        config = tiny(
            data=data | {"split_by": "group", "split_seed": seed, "numeric": "x"}, train={"batch_size": 4}
        )
        assert work.train(config).json["val_samples"] == 4


def test_a_tables_groups_stay_on_one_side_and_are_no_input(work):
    rows = [[f"P{i % 8}" if i % 3 else f"p{i % 8}", i % 5, f"c{i % 8}"] for i in range(64)]
    data = {
        "format": "csv",
        "train": write_table(work.path / "a.csv", ["person", "x", "y"], rows),
        "target": "y",
    }
    run = work.train(tiny(data=data | {"split_by": "person", "val_fraction": 0.25}))
    assert sorted(validated(work, run)) == 6 * [0] + 2 * [8]
    assert [column["name"] for column in run.description["data"]["columns"]] == ["x"]
