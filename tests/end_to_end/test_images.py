"""Folders of pictures, against Pillow."""

import io
import json
import os

import numpy as np
import pytest
from conftest import load_file
from pictures import Image, centre_crop, config_for, fill, photo
from running import assert_identical


@pytest.fixture
def see(work):
    """Returns the pixels that the loader gives a model, through one that passes its input on."""
    save_file = pytest.importorskip("safetensors.numpy", reason="needs safetensors").save_file

    def pixels_of(files, size=20):
        moments = {"mean": [0] * 3, "std": [1] * 3}
        rule = {"size": size, "crop_fraction": 0.875}
        encoding = {"format": "images", "class_names": [], "resize": rule, "channels_last": False}
        description = {"version": 1, "loss": "cross_entropy"}
        description |= {
            "input_shape": [3, size, size],
            "output_shape": [4, size, size],
            "inputs_are_bytes": True,
        }
        description |= {"normalize": moments, "normalize_targets": moments}
        description["data"] = encoding | {"columns": [], "target_columns": [], "missing": "error"}
        # Its softmax over the colours and a fourth channel of zeros can be undone.
        description["model"] = "{layers: [{conv: {channels: 4, kernel: 1, bias: false}}]}"
        weights = {"0.weight": np.eye(4, 3, dtype=np.float32)[..., None, None]}
        save_file(weights, work.path / "through.safetensors", {"gputrain": json.dumps(description)})
        work.command("predict", "through.safetensors", *files, "--cpu", 1, "--output", "seen.npy")
        seen = np.log(np.load(work.path / "seen.npy"))
        return np.rint(255 * (seen[:, :3] - seen[:, 3:])).transpose(0, 2, 3, 1)

    return pixels_of


def turned(orientation, form):
    exif = Image.Exif()
    exif[0x112] = orientation
    return (f"turned{orientation}.{form}", photo(1), {"exif": exif})


def test_every_kind_of_picture_reads_as_in_pillow(work, see):
    from PIL import ImageOps

    base = photo(0)
    translucent = base.convert("RGBA")
    translucent.putalpha(base.convert("L"))
    kinds = [
        ("plain.jpg", base, {}),
        ("progressive.JPEG", base, {"progressive": True}),
        ("unsubsampled.jpeg", base, {"subsampling": 0}),
        ("grey.jpg", base.convert("L"), {}),
        ("cmyk.jpg", base.convert("CMYK"), {}),
        ("plain.PNG", base, {}),
        ("grey.png", base.convert("L"), {}),
        ("one-bit.png", base.convert("1"), {}),
        ("palette.png", base.quantize(16), {"transparency": 3}),
        ("alpha.png", translucent, {}),
        ("grey-alpha.png", translucent.convert("LA"), {}),
        ("a-png.JPEG", base, {"format": "PNG"}),
        ("no-extension", base, {"format": "JPEG"}),
        ("one-pixel.png", photo(2, 1, 1), {}),
        ("tall.png", photo(3, 7, 300), {}),
        ("large.png", photo(4, 901, 677), {}),
        *(turned(orientation, "jpg") for orientation in range(1, 9)),
        turned(6, "png"),
    ]
    for name, image, options in kinds:
        image.save(work.path / name, **options)
    names = [name for name, *_ in kinds]
    for name, seen in zip(names, see(names), strict=True):
        expected = centre_crop(ImageOps.exif_transpose(Image.open(work.path / name)).convert("RGB"), 20)
        assert np.abs(seen - expected).max() <= 1, name


def test_sixteen_bits_are_scaled_and_large_jpegs_shrunk_early(work, see):
    grey = np.asarray(photo(0).convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(work.path / "deep.png")
    photo(1, 1600, 1200).save(work.path / "large.jpg")
    deep, large = see(["deep.png", "large.jpg"])
    assert np.abs(deep - centre_crop(Image.fromarray(grey).convert("RGB"), 20)).max() <= 1
    assert np.abs(large - centre_crop(Image.open(work.path / "large.jpg"), 20)).max() <= 2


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
    fill(work.path / "all", ["ant", "bee", "cat"])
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
    ("classes", "message"), [([], "has no folder with JPEG or PNG"), (["cat"], "has only one folder")]
)
def test_a_folder_without_classes_is_explained(work, classes, message):
    (work.path / "pets").mkdir()
    assert message in work.train(config_for(fill(work.path / "pets", classes)), code=2).err


def test_normalisation_is_measured_on_the_crops(work):
    folder = fill(work.path / "pets")
    run = work.train(config_for(folder, val_fraction=0))
    crops = np.stack([centre_crop(Image.open(file), 16) for file in folder.glob("*/*")]) / 255
    with pytest.importorskip("safetensors").safe_open(run.folder / "model.safetensors", "numpy") as file:
        stored = json.loads(file.metadata()["gputrain"])
    assert stored["normalize"]["mean"] == pytest.approx(crops.mean((0, 1, 2)), abs=2e-3)
    assert stored["normalize"]["std"] == pytest.approx(crops.std((0, 1, 2)), abs=2e-3)
    assert stored["data"]["class_names"] == ["cat", "dog"]
    assert load_file(run.folder / "model.safetensors")["3.weight"].shape == (2, 4)
