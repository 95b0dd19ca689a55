"""Folders of pictures: classes, splits, streaming and damage."""

import io
import json
import os
import unicodedata

import numpy as np
import pytest
from conftest import load_file
from pictures import Image, centre_crop, config_for, fill, photo
from running import assert_identical


@pytest.mark.parametrize("augment", [{}, {"resized_crop": True, "flip": True}])
def test_streaming_changes_nothing(work, ranks, augment):
    config = config_for(fill(work.path / "pets", width=150, height=101), size=48, augment=augment)
    config["train"]["accumulate"] = 2
    kept = work.train(config, *ranks(2))
    assert_identical(work.train(config, *ranks(2), "--set", "data.stream=true").folder, kept.folder)


def test_crops_follow_the_seed_and_not_the_ranks(work):
    config = config_for(fill(work.path / "pets"), augment={"resized_crop": True})
    config["train"] |= {"shuffle": False, "batch_size": 22}
    config["output"] = {"log_every": 1}
    first = work.train(config)
    config["model"]["weights"], config["optimizer"]["lr"] = str(first.folder / "model.safetensors"), 0
    losses = work.train(config).metrics("loss")
    assert len(set(losses)) == 3  # the same samples and weights in each epoch, but other crops
    assert work.train(config, "--cpu", "2").metrics("loss") == pytest.approx(losses, rel=1e-5)
    assert work.train(config, "--set", "train.seed=1").metrics("loss") != pytest.approx(losses, rel=1e-3)


def test_validation_classes_are_matched_by_name(work):
    fill(work.path / "pets/train", ["ant", "bee", "cat"])
    fill(work.path / "all", ["ant", "bee", "cat"], first=100)
    (work.path / "pets/val").mkdir()
    (work.path / "all/cat").rename(work.path / "pets/val/cat")
    run = work.train(config_for("pets"), "--set", "train.epochs=15", "--set", "train.class_weights={cat: 2}")
    assert (run.json["val_samples"], run.json["val_accuracy"]) == (12, 1)
    (work.path / "pets/val/cat").rename(work.path / "pets/val/cats")
    assert "perhaps to 'cat'" in work.train(config_for("pets"), code=2).err


def test_a_test_folder_is_neither_used_nor_passed_over_in_silence(work):
    for part in ("train", "test"):
        fill(work.path / "pets" / part)
    run = work.train(config_for("pets"))
    assert "left out test in" in run.err
    assert (
        "name the one to score" in work.command("eval", run.folder, "--data", "pets", "--cpu", 1, code=2).err
    )
    assert (
        "for weights"
        in work.command("export", run.folder, "--onnx", run.folder / "model.safetensors", code=2).err
    )


def test_clutter_is_ignored_or_counted(work):
    folder = fill(work.path / "pets", ["train", "tram"])
    clean = work.train(config_for(folder))
    fill(folder / ".thumbnails")
    for name in ("tram/Thumbs.db", "tram/._1.jpg", ".DS_Store", "tram/notes.txt", "labels.csv"):
        (folder / name).write_text("not a picture")
    photo(0).save(folder / "tram/moving.gif")
    os.symlink("..", folder / "tram/loop")
    run = work.train(config_for(folder))
    assert "left out 3 files" in run.err
    assert_identical(run.folder, clean.folder)


@pytest.mark.parametrize("form", ["JPEG", "PNG", None])
@pytest.mark.parametrize("stream", [False, True])
def test_a_corrupt_picture_is_named(work, form, stream):
    whole = io.BytesIO()
    if form:
        photo(0, 200, 200).save(whole, form)
    (fill(work.path / "pets") / "dog/torn.jpg").write_bytes(whole.getvalue()[: whole.tell() // 2])
    config = config_for("pets", stream=stream, normalize="none")
    assert "pets/dog/torn.jpg: " in work.train(config, "--max-restarts", "1", code=2).err


@pytest.mark.parametrize("damage", ["cut.jpg", "cut.png", "zeroed.png"])
def test_a_streamed_set_is_checked_before_training(work, damage):
    file = fill(work.path / "pets") / "dog" / damage
    photo(0, 200, 200).save(file)
    whole = file.read_bytes()
    config = config_for("pets", stream=True, normalize="none", augment={"resized_crop": True})
    file.write_bytes(whole + b"what a camera appends")
    work.train(config)
    file.write_bytes(bytes(len(whole)) if damage == "zeroed.png" else whole[:-100])
    run = work.train(config, code=2)
    assert f"{damage}: " in run.err
    assert not run.folder.exists()


@pytest.mark.parametrize(
    ("classes", "message"), [([], "has no folder with JPEG, PNG"), (["cat"], "has only one folder")]
)
def test_a_folder_without_classes_is_explained(work, classes, message):
    (work.path / "pets").mkdir()
    assert message in work.train(config_for(fill(work.path / "pets", classes)), code=2).err


def test_normalisation_is_measured_on_the_crops(work):
    folder = fill(work.path / "pets")
    run = work.train(config_for(folder, val_fraction=0, crop_mode="center"))
    crops = np.stack([centre_crop(Image.open(file), 16) for file in folder.glob("*/*")]) / 255
    with pytest.importorskip("safetensors").safe_open(run.folder / "model.safetensors", "numpy") as file:
        stored = json.loads(file.metadata()["gputrain"])
    assert stored["normalize"]["mean"] == pytest.approx(crops.mean((0, 1, 2)), abs=2e-3)
    assert stored["normalize"]["std"] == pytest.approx(crops.std((0, 1, 2)), abs=2e-3)
    assert stored["data"]["class_names"] == ["cat", "dog"]
    assert load_file(run.folder / "model.safetensors")["3.weight"].shape == (2, 4)


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("training", "validation"),
        ("Train_Set", "Val_Set"),
        ("seg_train", "seg_dev"),
        ("train2017", "val2017"),
    ],
)
def test_splits_are_recognised_by_other_names(work, train, val):
    fill(work.path / "pets" / train)
    fill(work.path / "pets" / val, count=3, first=100)
    run = work.train(config_for("pets"))
    assert (run.description["data"]["class_names"], run.json["val_samples"]) == (["cat", "dog"], 6)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["images", "masks"], "pictures and their masks"),
        (["JPEGImages", "SegmentationClass"], "pictures and their masks"),
        (["train", "val"], "splits and not classes"),
        (["val/cat", "val/dog", "test/cat", "test/dog"], "splits and not classes"),
    ],
)
def test_folders_that_are_not_classes_are_refused(work, folders, message):
    assert message in work.train(config_for(fill(work.path / "pets", folders)), code=2).err


@pytest.mark.parametrize(
    "folders", [["mask", "no_mask"], ["freight_train/red", "lorry/red"], ["thumbs", "palms"]]
)
def test_classes_may_have_such_names_too(work, folders):
    names = work.train(config_for(fill(work.path / "pets", folders))).description["data"]["class_names"]
    assert names == sorted(folder.split("/")[0] for folder in folders)


def test_no_class_vanishes_for_its_format(work):
    folder = fill(work.path / "pets")
    for form in ("webp", "tif", "bmp"):
        (folder / form).mkdir()
        photo(0).save(folder / form / f"1.{form}")
    assert work.train(config_for("pets")).description["data"]["class_names"] == [
        "bmp",
        "cat",
        "dog",
        "tif",
        "webp",
    ]
    (folder / "moving").mkdir()
    photo(0).save(folder / "moving/1.gif")
    assert "moving has only pictures that are not" in work.train(config_for("pets"), code=2).err
    assert "left out" in work.train(config_for("pets", ignore_label="moving")).err


def test_thumbnail_folders_are_not_learned_from(work):
    folder = fill(work.path / "pets")
    clean = work.train(config_for(folder))
    fill(folder, ["@eaDir", "cat/@eaDir/1.jpg", "dog/Thumbnails", "#recycle"], count=2)
    assert_identical(work.train(config_for(folder)).folder, clean.folder)


def test_a_class_may_be_spelled_composed_or_decomposed(work):
    fill(work.path / "pets/train", [unicodedata.normalize("NFD", "Bär"), "Biber"])
    fill(work.path / "pets/val", ["Bär", "Biber"], first=100)
    assert work.train(config_for("pets")).description["data"]["class_names"] == ["Biber", "Bär"]


@pytest.mark.parametrize(
    "classes", [["not_valid", "valid"], ["test_negative", "test_positive"], ["no_train", "train"]]
)
def test_classes_may_share_the_word_of_a_split(work, classes):
    fill(work.path / "pets", classes)
    assert work.train(config_for("pets")).description["data"]["class_names"] == classes


def test_a_folder_that_may_be_a_split_or_a_class_is_refused(work):
    fill(work.path / "sport/training", ["s1", "s2"], count=3)
    fill(work.path / "sport/match", ["m1", "m2"], count=3)
    assert "a class like match" in work.train(config_for("sport"), code=2).err


def test_an_ignored_label_that_no_folder_has_is_refused_if_it_seems_misspelt(work):
    fill(work.path / "pets", ["cat", "dog", "unknown"])
    assert "did you mean 'unknown'" in work.train(config_for("pets", ignore_label="unkown"), code=2).err
    assert "nothing is left out" in work.train(config_for("pets", ignore_label="other")).err
