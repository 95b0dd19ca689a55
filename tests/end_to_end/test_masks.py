"""Pictures with masks, against Pillow and PyTorch."""

import re
import sys

import numpy as np
import pytest
from conftest import ROOT, relative_l2
from pictures import Image, photo
from running import as_if_killed_after, assert_identical, assert_same_weights, resume

COLOURS = np.array([[30, 30, 30], [220, 40, 40], [40, 40, 220]], np.uint8)
PER_PIXEL = {"layers": [{"conv": {"channels": "auto", "kernel": 1}}]}


def blobs(seed, classes=3, size=None):
    """Returns a mask, of another size for each seed."""
    smooth = photo(seed).resize((4, 4)).resize(size or (41 + 2 * seed, 57 - 2 * seed), Image.BICUBIC)
    return np.asarray(smooth)[..., :classes].argmax(2).astype(np.uint8)


def fill(work, save=Image.fromarray, classes=3, count=16, size=None, extension="png"):
    """Each class has a colour of its own, so a pixel tells its class."""
    for folder in "images", "masks":
        (work.path / folder).mkdir(exist_ok=True)
    for seed in range(count):
        mask = blobs(seed, classes, size)
        Image.fromarray(COLOURS[mask]).save(work.path / f"images/{seed}.{extension}")
        save(mask).save(work.path / f"masks/{seed}.png")


def recipe(model=PER_PIXEL, **data):
    return {
        "model": model,
        "data": {"format": "images", "path": "images", "masks": "masks", "size": 32, "val_fraction": 0.25}
        | data,
        "train": {"epochs": 12, "batch_size": 4, "deterministic": True, "precision": "fp32"},
        "optimizer": {"lr": 0.1},
    }


def with_palette(mask, palette=(0, 0, 0, 128, 0, 0, 0, 128, 0)):
    image = Image.fromarray(mask).convert("P")
    image.putpalette(palette)
    return image


def test_a_mask_means_the_same_however_it_was_saved(work):
    fill(work, classes=2)
    expected = work.train(recipe()).weights
    for save in (
        with_palette,
        lambda mask: with_palette(1 - mask, (255, 255, 255, 0, 0, 0)),
        lambda mask: Image.fromarray(255 * mask),
        lambda mask: Image.fromarray(255 * mask).convert("RGBA"),
        lambda mask: Image.fromarray(mask.astype(bool)),
        lambda mask: Image.fromarray(mask.astype(np.uint16)),
    ):
        fill(work, save, classes=2)
        assert_same_weights(work.train(recipe()).weights, expected)


@pytest.mark.parametrize("large_jpegs", [False, True])
def test_every_crop_and_flip_moves_the_mask_too(work, ranks, large_jpegs):
    """A mask that lay anywhere else would give a loss of about 1."""
    flags = ranks(2)
    fill(work, with_palette, **({"size": (301, 270), "extension": "jpg"} if large_jpegs else {}))
    config = recipe(
        augment={"resized_crop": True, "flip": True, "vflip": True, "rotate90": True, "pad_crop": 3}
    )
    config["output"] = {"checkpoint_every": "10 steps", "keep": 9}
    held = work.train(config, *flags)
    assert held.json["train_loss"] < 0.1 and held.json["val_iou"] > 0.9
    config["data"]["stream"] = True
    streamed = work.train(config, *flags)
    as_if_killed_after(streamed.folder, 20)
    resume(work, *flags, folder=streamed.folder.name)
    assert_identical(streamed.folder, held.folder)


def test_predict_writes_each_mask_at_its_pictures_size(work):
    fill(work)
    run = work.train(recipe())
    work.command("predict", run.folder, "images", "--cpu", 2, "--output", "guesses")
    for seed in range(16):
        ours = np.asarray(Image.open(work.path / f"guesses/{seed}.png"))
        Image.open(work.path / f"guesses/{seed}.png").verify()
        assert ours.shape == blobs(seed).shape and (ours == blobs(seed)).mean() > 0.9
    work.command("predict", run.folder, "images", "--cpu", 1, "--output", "guesses")
    assert "--output" in work.command("predict", run.folder, "images", "--cpu", 1, code=2).err
    assert "would be lost" in work.command("predict", run.folder, "images", "--output", "masks", code=2).err
    assert "note" not in work.command("eval", run.folder, "--cpu", 1).err
    assert (run.folder / "report.html").read_text().count("<img") == 2 * 4
    scores = work.command("eval", run.folder, "--data", "images", "--targets", "masks", "--cpu", 1, "--json")
    assert scores.json["samples"] == 16 and scores.json["iou"] > 0.9


def test_a_resume_keeps_its_pairs_up_to_ten_changes(work):
    fill(work, count=24)
    run = work.train(recipe())
    held_out = work.command("eval", run.folder, "--cpu", 1, "--json").json
    photo(0).save(work.path / "images/0-new.png")
    assert work.command("eval", run.folder, "--cpu", 1, "--json").json == held_out
    (work.path / "images/1.png").unlink()
    (work.path / "masks/2.png").unlink()
    with_palette(blobs(3)).save(work.path / "masks/3.png")
    err = resume(work, "--cpu", 1, "--set", "train.epochs=13", folder=run.folder).err
    assert re.search(r"2 pictures went missing.*(images/1.*masks/2|masks/2.*images/1)", err)
    assert re.search("1 picture got another size.*masks/3", err) and "1 picture came after" in err

    (work.path / "images/0-new.png").unlink()
    fill(work, with_palette, count=24)
    err = resume(work, "--cpu", 1, "--set", "train.epochs=14", folder=run.folder, code=2).err
    assert re.search("2[34] pictures were changed.*such as .*masks/", err)


def test_a_resume_keeps_a_class_whose_only_mask_is_gone(work):
    fill(work, classes=2, count=8)
    Image.fromarray(blobs(5)).save(work.path / "masks/5.png")
    run = work.train(recipe())
    (work.path / "masks/5.png").unlink()
    resume(work, "--cpu", 1, "--set", "train.epochs=13", folder=run.folder)
    assert len(run.weights["0.bias"]) == 3
    for file in (work.path / "masks").iterdir():
        file.unlink()
    assert re.search("replaced or removed.*masks/", work.command("eval", run.folder, "--cpu", 1, code=2).err)


def test_the_unet_is_described_and_has_no_form_on_the_hub(work):
    assert "7763074" in work.command("model", "unet", "--set", "data.shape=[3, 64, 32]", "--json").out
    fill(work, count=8)
    run = work.train(recipe({"name": "unet", "options": {"widths": [4, 8]}}), "--set", "train.epochs=1")
    assert "no family" in work.command("export", run.folder, "--hf", "out", code=2).err


def test_a_manifest_may_name_the_masks(work):
    fill(work, count=10)
    (work.path / "pairs.csv").write_text(
        "photo,mask\n" + "".join(f"images/{i}.png,masks/{i}.png\n" for i in range(10))
    )
    listed = recipe(path=None, masks=None, train="pairs.csv", image_column="photo", target="mask")
    run = work.train(listed)
    assert_same_weights(run.weights, work.train(recipe()).weights)
    assert "note" not in work.command("eval", run.folder, "--cpu", 1).err


def test_palettes_that_number_their_colours_differently_are_refused(work):
    fill(work, save=with_palette, count=6)
    with_palette(blobs(3), (128, 0, 0, 0, 128, 0, 0, 0, 0)).save(work.path / "masks/3.png")
    assert "with one palette" in work.train(recipe(), code=2).err


def test_the_unet_has_the_gradients_of_pytorchs(work, torch, ranks):
    import oracle
    from safetensors.torch import load_file

    sys.path.insert(0, str(ROOT / "bench"))
    from torch_unet import UNet

    flags = ranks(1)
    fill(work, count=4, size=(32, 32))
    for seed in range(4):
        photo(seed, 32, 32).save(work.path / f"images/{seed}.png")
    config = recipe({"name": "unet", "options": {"widths": [8, 12, 16]}}, val_fraction=0, normalize="none")
    config["train"] |= {"epochs": 1, "loss": "dice"}
    start, ours = (
        load_file(
            work.train(config | {"optimizer": {"name": "sgd", "lr": lr}}, *flags).folder / "model.safetensors"
        )
        for lr in (0, 1)
    )
    model = UNet(3, [8, 12, 16])
    model.load_state_dict(start, strict=True)
    images, masks = (
        torch.from_numpy(np.stack([Image.open(work.path / f"{kind}/{i}.png") for i in range(4)]))
        for kind in ("images", "masks")
    )
    oracle.make_loss({"loss": "dice"}, None, 3)(
        model(images.permute(0, 3, 1, 2) / 255), masks.long()
    ).backward()
    for name, parameter in model.named_parameters():
        assert relative_l2(start[name] - ours[name], parameter.grad) < 1e-2, name


def test_masks_are_resized_as_pillow_does_it(work):
    fill(work, count=6)
    run = work.train(recipe())
    scores = work.command(
        "eval", run.folder, "--data", "images", "--targets", "masks", "--cpu", 1, "--json"
    ).json
    resized = np.stack([Image.fromarray(blobs(seed)).resize((32, 32), Image.NEAREST) for seed in range(6)])
    assert [entry["samples"] for entry in scores["classes"]] == np.bincount(resized.ravel()).tolist()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda file: file.unlink(), "no mask for 1 picture"),
        (lambda file: Image.new("L", (9, 9)).save(file), "its mask's size of 9x9"),
        (lambda file: Image.open(file).save(file, "JPEG"), "it is a JPEG"),
        (lambda file: with_palette(blobs(3)).convert("RGB").save(file), "it has colours"),
        (lambda file: Image.fromarray(blobs(3) * 127).save(file), "the values 0, 1, 2, 127 and 254"),
        (lambda file: Image.fromarray(blobs(3) | 255).save(file), "set data.ignore_label to 255"),
        (lambda file: Image.open(file).save(file.with_suffix(".bmp")), "could be the mask of"),
    ],
)
def test_a_bad_mask_is_named_before_training(work, change, words):
    fill(work, count=6)
    change(work.path / "masks/3.png")
    message = work.train(recipe(), code=2).err
    assert words in message and "3.png" in message
