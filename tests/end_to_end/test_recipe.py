"""Mixup, CutMix, the augmentations of pixels, and the moving average of the weights."""

import numpy as np
import pytest
from conftest import load_file, relative_l2, tiny
from pictures import config_for, fill, photo
from running import assert_identical, resume

RANDOM = np.random.default_rng(0)
FULL_RECIPE = {
    "resized_crop": True,
    "flip": True,
    "vflip": True,
    "rotate90": True,
    "color_jitter": 0.4,
    "trivial": True,
    "mixup": 0.2,
    "cutmix": 1,
}


def first_step(work, flags, inputs, augment, seed=0):
    """Returns the sum of the batch's inputs for each target, which one step from zero weights reveals."""
    save_file = pytest.importorskip("safetensors.numpy", reason="needs safetensors").save_file
    count = len(inputs)
    save_file({"1.weight": np.zeros((count, inputs[0].size), np.float32)}, work.path / "zero.safetensors")
    config = {
        "model": {
            "layers": ["flatten", {"linear": {"features": count, "bias": False}}],
            "weights": "zero.safetensors",
        },
        "data": {
            "format": "npy",
            "train": work.arrays("a", inputs, np.eye(count)),
            "val_fraction": 0,
            "layout": "nchw",
        }
        | {"normalize": "none", "normalize_targets": "none", "augment": augment},
        "train": {
            "max_steps": 1,
            "batch_size": count,
            "shuffle": False,
            "loss": "mse",
            "precision": "fp32",
            "seed": seed,
        },
        "optimizer": {"name": "sgd", "lr": count**2 / 2},
    }
    return work.train(config, *flags).weights["1.weight"].reshape(inputs.shape)


def photos(count, mode, width=40):
    images = [
        photo(seed, width, 36).point(lambda level: 20 + level * 0.7).convert(mode) for seed in range(count)
    ]
    return images, np.stack([np.atleast_3d(image).transpose(2, 0, 1) for image in images])


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_trivial_augment_is_torchvisions(work, torch, mode):
    from oracle import SAMPLE, below, key_at

    v2 = pytest.importorskip("torchvision.transforms.v2", reason="needs torchvision")
    images, inputs = photos(120, mode)
    seen = np.rint(255 * first_step(work, [], inputs, {"trivial": True}))
    theirs, used = v2.TrivialAugmentWide(), set()
    edits = [*list(theirs._AUGMENTATION_SPACE)[1:], "Identity"]
    for row, image in enumerate(images):
        key = key_at(0, SAMPLE, 0, row, 0, 2**32 - 2)
        edit = edits[below(key_at(key, 0), 14)]
        magnitudes, is_signed = theirs._AUGMENTATION_SPACE[edit]
        magnitude = (
            0 if magnitudes(31, 0, 0) is None else float(magnitudes(31, 0, 0)[below(key_at(key, 1), 31)])
        )
        magnitude -= 1e-6 * (edit == "Solarize")  # In float32, a whole threshold comes out a hair too high.
        magnitude *= -1 if is_signed and below(key_at(key, 2), 2) else 1
        expected = theirs._apply_image_or_video_transform(
            image, edit, magnitude, theirs.interpolation, theirs._fill
        )
        error = np.abs(seen[row].transpose(1, 2, 0) - np.atleast_3d(expected))
        # A position that lies on the edge between two pixels may be rounded either way.
        assert np.mean(error > 1) <= (0.01 if edit.startswith(("Shear", "Rotate")) else 0), (edit, magnitude)
        used.add(edit)
    assert len(used) == 14


def test_colour_jitter_is_pillows(work, torch):
    from oracle import SAMPLE, below, key_at
    from PIL import ImageEnhance

    images, inputs = photos(12, "RGB")
    seen = np.rint(255 * first_step(work, [], inputs, {"color_jitter": 0.4}))
    edits = [ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color]
    for row, image in enumerate(images):
        key = key_at(0, SAMPLE, 0, row, 0, 2**32 - 3)
        for i in range(3):
            edit = edits[(below(key_at(key, 3), 3) + i * (1 + below(key_at(key, 4), 2))) % 3]
            image = edit(image).enhance(0.6 + 0.8 * (key_at(key, i) >> 40) / 2**24)
        assert np.abs(seen[row].transpose(1, 2, 0) - image).max() <= 2


def test_pictures_are_flipped_and_turned_every_way(work, ranks):
    inputs = RANDOM.random((40, 2, 5, 5))
    seen = first_step(work, ranks(1), inputs, {"vflip": True, "rotate90": True})
    found = set()
    for before, after in zip(inputs, seen, strict=True):
        ways = [np.rot90(image, turns, (1, 2)) for image in (before, before[:, ::-1]) for turns in range(4)]
        (way,) = (i for i, image in enumerate(ways) if np.allclose(image, after, atol=1e-5))
        found.add(way)
    assert len(found) == 8


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_each_row_mixes_with_the_next_in_the_whole_batch(work, ranks, kind):
    inputs = np.eye(5)[:, :, None, None] * np.ones((7, 9))
    sums = first_step(work, ranks(2), inputs, {kind: 5})
    # Row 0 has its own input with the weight w, and its neighbour's with 1 - w. Its target is mixed by the
    # mean of w.
    kept = sums[0, 0].mean() + sums[0, 1].mean() + sums[0, 4].mean()
    assert kept == pytest.approx(1, abs=1e-5)
    share = np.roots([1, -1, sums[0, 1].mean()]).real
    matches = []
    for own in share:
        weight = 1 - sums[0, 1] / own
        mixed = weight * inputs + (1 - weight) * np.roll(inputs, -1, 0)
        targets = own * np.eye(5) + (1 - own) * np.roll(np.eye(5), -1, 0)
        is_box = (
            np.allclose(weight, weight.round(), atol=1e-3) and np.linalg.matrix_rank(1 - weight.round()) == 1
        )
        has_form = is_box if kind == "cutmix" else np.allclose(weight, own, atol=1e-3)
        matches.append(has_form and np.allclose(np.einsum("rt,rchw->tchw", targets, mixed), sums, atol=1e-3))
    assert any(matches)


def test_mixed_labels_train_as_their_probabilities_do(work, ranks):
    inputs, labels = RANDOM.random((24, 1, 4, 4)), np.arange(24) % 3
    runs = []
    for targets in labels, np.eye(3)[labels]:
        data = {
            "format": "npy",
            "train": work.arrays("a", inputs, targets),
            "val_fraction": 0,
            "augment": {"mixup": 1, "cutmix": 1},
        }
        runs.append(
            work.train(tiny(data=data, train={"label_smoothing": 0.1, "precision": "fp32"}), *ranks(1))
        )
    np.testing.assert_allclose(runs[0].weights["3.weight"], runs[1].weights["3.weight"], atol=1e-6)
    plain = work.train(tiny(data=data | {"augment": {}}, train={"label_smoothing": 0.1}))
    assert not np.allclose(plain.weights["3.weight"], runs[1].weights["3.weight"], atol=1e-5)


def test_an_ignored_label_is_not_mixed_into_the_loss(work, ranks):
    labels = RANDOM.integers(0, 3, (24, 4, 4))
    labels[:, 0] = -100
    data = {"format": "npy", "train": work.arrays("a", np.moveaxis(np.eye(3)[labels.clip(0)], -1, 1), labels)}
    data |= {"layout": "nchw", "augment": {"cutmix": 1, "flip": True}}
    model = {"layers": [{"conv": {"channels": "auto", "kernel": 1}}]}
    run = work.train(tiny(data=data, model=model, train={"epochs": 60}, optimizer={"lr": 0.1}), *ranks(1))
    assert run.json["train_loss"] < 0.01


def test_the_moving_average_is_timms(work, torch, ranks):
    import oracle

    ema_type = pytest.importorskip("timm.utils", reason="needs timm").ModelEmaV3
    layers = [{"linear": 8}, "batch_norm", "relu", {"linear": 3}]
    inputs, labels = RANDOM.random((24, 5), np.float32), np.arange(24) % 3
    files = work.arrays("a", inputs, labels)
    config = tiny(
        model={"layers": layers},
        data={"format": "npy", "train": files, "val": files, "normalize": "none"},
        optimizer={"lr": 0.05},
    )
    config["train"] |= {"epochs": 6, "precision": "fp32", "deterministic": True}
    every_step = work.train(config, *ranks(1), "--set", "output={checkpoint_every: 1 step, keep: 99}")
    run = work.train(config, *ranks(1), "--set", "train.ema=0.7")

    model = oracle.Builder().sequence(layers, torch.zeros(2, 5))
    ema = ema_type(model, decay=0.7, use_warmup=True)
    for step in range(1, 13):
        (file,) = (
            file for file in (every_step.folder / "checkpoints").iterdir() if int(file.stem[5:]) == step
        )
        model.load_state_dict(
            {key: torch.tensor(value) for key, value in load_file(file).items() if "/" not in key}
        )
        ema.update(model, step)
    for name, expected in ema.module.state_dict().items():
        np.testing.assert_allclose(run.weights[name], expected, atol=1e-5, err_msg=name)
    loss = torch.nn.functional.cross_entropy(ema.module(torch.from_numpy(inputs)), torch.from_numpy(labels))
    assert run.json["val_loss"] == pytest.approx(loss.item(), rel=1e-4)


def recipe_config(work, norm):
    config = config_for(fill(work.path / "pets"), augment=FULL_RECIPE, interpolation="bicubic")
    branch = [{"conv": {"channels": 4, "kernel": 3, "padding": 1}}, norm, "gelu", {"drop_path": 0.3}]
    config["model"]["layers"].insert(2, {"residual": branch})
    config["train"] |= {"ema": 0.9, "batch_size": 7}
    return config


def test_the_full_recipe_resumes_exactly(work, ranks):
    config = recipe_config(work, "batch_norm")
    unbroken = work.train(config, *ranks(2))
    stopped = work.train(config, *ranks(2), "--set", "train.max_steps=3")
    assert_identical(resume(work, *ranks(2), folder=stopped.folder).folder, unbroken.folder)


def test_the_full_recipe_does_not_depend_on_the_ranks(work, ranks):
    config = recipe_config(work, "layer_norm") | {"optimizer": {"name": "sgd", "lr": 0.1}}
    config["train"]["precision"] = "fp32"
    alone = work.train(config)
    for flags in ranks(3), [*ranks(1), "--set", "train.accumulate=3"]:
        for name, values in work.train(config, *flags).weights.items():
            assert relative_l2(values, alone.weights[name]) < 1e-4, name


@pytest.mark.parametrize(
    ("shape", "augment", "words"),
    [
        ([5], {"cutmix": 1}, "needs images"),
        ([1, 4, 6], {"rotate90": True}, "square"),
        ([2, 4, 4], {"trivial": True}, "1 or 3 channels"),
    ],
)
def test_an_augmentation_that_does_not_suit_the_data_is_refused(work, shape, augment, words):
    assert words in work.train(tiny(data={"shape": shape, "augment": augment}), code=2).err
