"""A run goes on without a little of its data, and is refused if it would go without much."""

import gzip
import shutil

import numpy as np
import pytest
from conftest import ROOT
from samples import (
    LINEAR,
    PAIRS,
    chat,
    job,
    noise_rows,
    noise_table,
    score,
    setting,
    tuning,
    two_classes,
    write_noise,
)
from texts import write_lines


def assert_refused_unless_allowed(work, config, cause):
    error = work.train(config, code=2).err
    assert cause in error and "data.max_left_out" in error
    assert not (work.path / f"out-{work.runs}").exists()
    assert cause in work.train(config, *setting("data.max_left_out=1")).err


@pytest.mark.parametrize(
    ("place", "suffix", "cause"),
    [("p/a", "gif", "9-0.gif"), ("p/a/thumbs", "png", "thumbnails"), ("p", "png", "in no class")],
)
def test_many_pictures_are_not_left_out(work, place, suffix, cause):
    config = job(LINEAR, two_classes(work))
    write_noise(work.path / place, 2, 9, suffix)
    assert cause in work.train(config).err
    write_noise(work.path / place, 3, 9, suffix)
    assert_refused_unless_allowed(work, config, cause)


def test_the_share_counts_for_each_class_and_in_every_command(work):
    config = job(LINEAR, two_classes(work, 4), max_steps=1)
    write_noise(work.path / "p/b", 90, 7)
    run = work.train(config)
    write_noise(work.path / "p/a", 3, 9, "gif")
    assert "the class 'a'" in work.train(config, code=2).err
    assert "the class 'a'" in score(work, run.folder, "--data", "p", code=2).err
    assert "data.max_left_out" in work.command("predict", run.folder, "p/a", "--cpu", 1, code=2).err


def test_captions_and_other_forms_of_the_same_pictures_do_not_count(work):
    config = job(LINEAR, two_classes(work))
    (work.path / "p/a/thumbs").mkdir()
    for file in list((work.path / "p/a").glob("*.png")):
        file.with_suffix(".txt").write_text("a caption")
        file.with_suffix(".heic").write_text("the original")
        shutil.copy(file, file.parent / "thumbs" / f"thumb_{file.name}")
    assert "left out 20 files" in work.train(config).err
    for day in range(2):
        write_noise(work.path / f"p/b/day {day}", 10, 1, "gif")
    assert_refused_unless_allowed(work, config, "40 files")


@pytest.mark.parametrize(("name", "counts"), [("train_part2", True), ("more", True), ("test", False)])
@pytest.mark.parametrize("suffix", ["png", "bmp"])
def test_a_folder_beside_the_splits_counts_unless_it_is_for_testing(work, name, counts, suffix):
    for seed, folder in enumerate(["train", "val", name]):
        config = job(LINEAR, two_classes(work, 4, f"p/{folder}", 2 * seed, suffix=suffix))
    write_noise(work.path / "p/unlabelled", 9, 9)
    if counts:
        assert_refused_unless_allowed(work, config, name)
    else:
        assert work.train(config).json["steps"] == 2


def test_masks_without_pictures_count(work):
    shutil.copytree(ROOT / "tests/formats/2/masks", work.path, dirs_exist_ok=True)
    for number in range(3):
        (work.path / f"images/{number}.png").unlink()
    assert_refused_unless_allowed(work, work.path / "run.yaml", "3 masks without a picture")


def test_rows_above_the_header_count(work):
    data = noise_table(work, noise_rows(40))
    header, *rows = (work.path / "t.csv").read_text().splitlines(keepends=True)
    (work.path / "t.csv").write_text("".join([*rows[:20], header, *rows[20:]]))
    assert_refused_unless_allowed(work, job(LINEAR, data), "20 rows above the header")


def test_rows_that_the_config_drops_do_not_count(work):
    rows = [["", *row[1:]] if i % 2 else row for i, row in enumerate(noise_rows(40))]
    assert "dropped 20 rows" in work.train(job(LINEAR, noise_table(work, rows) | {"missing": "drop"})).err


def test_predictions_that_lack_rows_are_not_written_without_their_numbers(work):
    rows = [["", *row[1:]] if i == 3 else row for i, row in enumerate(noise_rows(40))]
    run = work.train(job(LINEAR, noise_table(work, rows) | {"missing": "drop"}))
    predict = ["predict", run.folder, "t.csv", "--cpu", 1, "--output"]
    assert "data.missing=fill" in work.command(*predict, "p.npy", code=2).err
    assert "end it with .csv" in work.command(*predict, "p.parquet", code=2).err
    work.command(*predict, "p.npy", "--set", "data.missing=fill")
    assert len(np.load(work.path / "p.npy")) == 40


@pytest.mark.parametrize("book", ["book.md", "book.srt"])
def test_text_in_files_that_are_not_read_counts_by_its_size(work, book):
    (work.path / "d").mkdir()
    config = tuning(work, name="d/train.jsonl")
    config["data"]["train"] = "d"
    for name in "README.md", "LICENSE", "dataset_info.json", "prepare.py", "train.json":
        (work.path / "d" / name).write_text("about the data\n" * 1000)
    work.train(config)
    (work.path / "d" / book).write_text("a long book\n" * 1000)
    assert_refused_unless_allowed(work, config, book)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (lambda i: {"prompt": f"{i}", "completion": "long " * 40}, "cuts at the end"),
        (lambda i: {"prompt": f"{i} long" * 40, "completion": "yes"}, "no answer within data.context"),
        (lambda i: {"messages": chat(f"{i}", "yes")["messages"][:1]}, "with no answer"),
    ],
)
def test_examples_that_are_cut_or_dropped_count(work, row, cause):
    assert_refused_unless_allowed(work, tuning(work, PAIRS + [row(i) for i in range(3)]), cause)


def test_the_validation_set_has_a_share_of_its_own(work):
    config = tuning(work, [{"prompt": f"{i}", "completion": "yes"} for i in range(200)])
    write_lines(
        work.path / "v.jsonl", PAIRS[:9] + [{"prompt": "?", "completion": f"{i}" * 200} for i in range(3)]
    )
    config["data"]["val"] = "v.jsonl"
    assert_refused_unless_allowed(work, config, "data.val")


def test_a_gzipped_array_is_refused_wherever_its_trailer_is_cut(work):
    files = work.arrays("t", np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2)
    packed = gzip.compress((work.path / files["inputs"]).read_bytes())
    config = job(LINEAR, {"format": "npy", "train": files | {"inputs": "x.npy.gz"}})
    for cut in 1, 4, 8, 0:
        (work.path / "x.npy.gz").write_bytes(packed[: len(packed) - cut])
        assert ("unexpected end" in work.train(config, code=2 if cut else 0).err) == (cut > 0)


def test_a_long_line_of_nested_json_is_refused_without_being_parsed(work):
    config = tuning(work)
    (work.path / "d.jsonl").write_text('{"a":' * 100_000 + "\n")
    assert "nested too deeply" in work.train(config, code=2).err
