"""Data files as NumPy and others write them, and what is refused before training."""

import gzip
import struct

import numpy as np
import pytest
from conftest import tiny

IMAGES = np.random.default_rng(0).integers(0, 100, (40, 2, 5, 6))
LABELS = np.arange(40) % 3


def npy_config(work, inputs, targets, **data):
    return tiny(data={"format": "npy", "train": work.arrays("a", inputs, targets)} | data)


def weights_of(run):
    return {name: tensor.tobytes() for name, tensor in run.weights.items()}


def refusal(work, config, *flags):
    run = work.train(config, *flags, code=2)
    assert not run.folder.exists()
    return run.err


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "dtype", ["i1", ">i2", "<u2", "<i4", ">u4", "<i8", ">u8", "<f2", ">f2", ">f4", "<f8"]
)
def test_every_npy_type_and_order_reads_alike(work, dtype, order):
    values = IMAGES if "u" in dtype else IMAGES - 50
    expected = work.train(npy_config(work, values.astype(np.float32), LABELS))
    run = work.train(npy_config(work, values.astype(dtype, order=order), LABELS.astype(dtype)))
    assert weights_of(run) == weights_of(expected)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_npy_versions_and_gzip_read_alike(work, version):
    config = npy_config(work, IMAGES, LABELS)
    expected = work.train(config)
    with gzip.open(work.path / "a-x.npy", "wb") as file:
        np.lib.format.write_array(file, IMAGES, version)
    assert weights_of(work.train(config)) == weights_of(expected)


@pytest.mark.parametrize("order", ["C", "F"])
def test_channels_last_is_read_only_when_stated(work, order):
    expected = work.train(npy_config(work, IMAGES.astype(np.uint8), LABELS))
    config = npy_config(work, IMAGES.transpose(0, 2, 3, 1).astype(np.uint8, order=order), LABELS[:, None])
    assert "data.layout" in refusal(work, config)
    assert weights_of(work.train(config, "--set", "data.layout=nhwc")) == weights_of(expected)


def idx_bytes(array):
    return (
        struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


def idx_config(work, name="{}-{}-idx{}-ubyte", pack=bytes):
    folder = work.path / "idx"
    folder.mkdir()
    for split, count in (("train", 40), ("t10k", 7)):
        (folder / name.format(split, "images", 3)).write_bytes(pack(idx_bytes(IMAGES[:count, 0])))
        (folder / name.format(split, "labels", 1)).write_bytes(pack(idx_bytes(LABELS[:count])))
    return tiny(data={"format": "idx", "path": "idx", "allow_overlap": True})


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("{}-{}-idx{}-ubyte", bytes),
        ("{}-{}-idx{}-ubyte.gz", gzip.compress),
        ("{}-{}.idx{}-ubyte", bytes),
        ("emnist-digits-{}-{}-idx{}-ubyte", gzip.compress),
    ],
)
def test_idx_reads_like_npy(work, name, pack):
    images = IMAGES[:, 0].astype(np.uint8)
    expected = work.train(
        npy_config(work, images, LABELS, val=work.arrays("v", images[:7], LABELS[:7]), allow_overlap=True)
    )
    run = work.train(idx_config(work, name, pack))
    assert weights_of(run) == weights_of(expected)
    assert (run.json["val_samples"], run.json["val_loss"]) == (7, expected.json["val_loss"])


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-5], "truncated"),
        (lambda data: data[:9], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: gzip.compress(data)[:-40], "truncated"),
        (lambda data: flipped(gzip.compress(data), -6), "incorrect data check"),
        (lambda data: data + b"x", "more data"),
        (lambda data: b"<html>Not found</html>", "not an IDX file"),
        (lambda data: data[:4] + b"\x7f\xff\xff\xff" * 3, "this machine has"),
    ],
)
def test_a_damaged_idx_file_is_named(work, damage, cause):
    config = idx_config(work)
    file = work.path / "idx/train-images-idx3-ubyte"
    file.write_bytes(damage(file.read_bytes()))
    message = refusal(work, config)
    assert cause in message
    assert file.name in message


def with_value(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("inputs", "targets", "change", "message"),
    [
        (IMAGES, LABELS[:39], "", "a-x.npy has 40 samples, but"),
        (IMAGES, with_value(LABELS, 5, -1), "", "a-y.npy: sample 5 has the target -1"),
        (IMAGES, with_value(LABELS, 6, 0.5), "", "sample 6 has the target 0.5, which is not a class label"),
        (
            IMAGES,
            with_value(LABELS, 7, 3),
            "data.classes=3",
            "sample 7 has the target 3, a label that is out of",
        ),
        (IMAGES, with_value(LABELS, 8, 9), "model.layers=[flatten, linear: 3]", "sample 8 has the target 9"),
        (IMAGES, LABELS, "train.loss=bce", "bce needs targets from 0 to 1"),
        (IMAGES, np.ones((40, 3)), "", "not probabilities"),
        (with_value(IMAGES, 9, np.nan), LABELS, "", "a-x.npy: sample 9 holds nan"),
        (1.7e9 + IMAGES, LABELS, "", "varies too little for 32-bit numbers"),
        (IMAGES, LABELS, "train.class_weights={0: 0, 1: 0, 2: 0}", "a weight of 0"),
        (IMAGES, LABELS.astype(str), "", "not plain numbers"),
        (IMAGES, LABELS.astype(object), "", "not plain numbers"),
        (IMAGES[:0], LABELS[:0], "", "holds no samples"),
        (IMAGES[..., None], LABELS, "", "up to four axes"),
        (IMAGES[:12], LABELS[:12], "", "train.batch_size is 12, but there are only 11 training samples"),
        (IMAGES[:, 0, 0], LABELS, "data.augment.flip=true", "data.augment needs images"),
        (IMAGES, LABELS, "data.normalize=imagenet", "is for 3 channels, but the inputs have 2"),
        (IMAGES, LABELS, "train.class_weights={5: 2}", "names class 5"),
        (IMAGES, LABELS, "data.train.inputs=absent.npy", "absent.npy: No such file"),
        (IMAGES, LABELS, "data.train.inputs=run.yaml", "not a .npy file"),
        (IMAGES, LABELS, "data.train.inputs=.", "Is a directory"),
        (IMAGES, LABELS, "model.weights=a-x.npy", "as safetensors"),
        (
            IMAGES,
            LABELS,
            "optimizer.groups=[{match: [fc], lr_scale: 2}]",
            "which no tensor's name starts with",
        ),
    ],
)
def test_data_that_does_not_fit_is_refused(work, inputs, targets, change, message):
    flags = ["--set", change] if change else []
    assert message in refusal(work, npy_config(work, inputs, targets), *flags)


def test_a_validation_label_must_be_a_known_class(work):
    config = npy_config(work, IMAGES, LABELS, val=work.arrays("v", IMAGES, LABELS + 1))
    assert "v-y.npy: sample 2 has the target 3" in refusal(work, config)


@pytest.mark.parametrize(
    ("layers", "flags", "message"),
    [
        (["linear: 3"], [], "run.yaml:5: layer 0: linear needs a vector, but its input is [2, 5, 6]"),
        (
            ["relu", "conv: {channels: 4, kernel: 7}"],
            [],
            "run.yaml:6: layer 1: conv's 7x7 window does not fit",
        ),
        (["flatten", "max_pool: 2"], [], "run.yaml:6: layer 1: max_pool needs an image"),
        (["conv: {channels: 3, kernel: 1, groups: 2}"], [], "into 2 groups"),
        (["residual: [max_pool: 2]"], [], "run.yaml:5: layer 0: residual cannot add"),
        (["concat: [max_pool: 2]"], [], "concat cannot join"),
        (["flatten", "linear: 7"], [], "the model's output is [7], but the targets need [3]"),
        (
            ["flatten", "batch_norm", "linear: 3"],
            ["--cpu", "3"],
            "run.yaml:6: layer 1: batch_norm would see one",
        ),
        (["flatten", "batch_norm", "linear: 3"], ["--set", "train.accumulate=3"], "one value per channel"),
        (["upsample: 4096", "upsample: 4096"], [], "the limit is 2^31"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_at_its_line(work, layers, flags, message):
    work.arrays("a", IMAGES, LABELS)
    head = "data: {format: npy, train: {inputs: a-x.npy, targets: a-y.npy}}\n"
    head += "train: {batch_size: 5}\nmodel:\n  layers:\n"
    assert message in refusal(work, head + "".join(f"    - {layer}\n" for layer in layers), *flags)


def test_weights_of_another_model_are_listed(work):
    other = work.train(tiny(data={"shape": [1, 4, 5]}))
    message = refusal(work, tiny(), "--set", f"model.weights={other.folder}/model.safetensors")
    assert "1.weight is [8, 20] in the file and [8, 16] in the model" in message


def test_starting_weights_bring_their_normalisation(work):
    val = work.arrays("v", IMAGES + 1, LABELS)
    first = work.train(npy_config(work, IMAGES, LABELS, val=val), "--set", "train.loss=mse")
    flags = ["--set", f"model.weights={first.folder}/model.safetensors", "--set", "train.loss=mse"]
    second = work.train(
        npy_config(work, IMAGES + 100, LABELS + 5, val=val), *flags, "--set", "optimizer.lr=0"
    )
    assert second.json["val_loss"] == first.json["val_loss"]
    assert "were not bytes" in refusal(work, npy_config(work, IMAGES.astype(np.uint8), LABELS), *flags)


def test_the_split_is_stratified(work):
    """A model that ignores its input is right exactly as often as its class is in the split."""
    config = npy_config(work, np.zeros((200, 1)), np.arange(200) < 40)
    for seed in range(4):
        run = work.train(config, "--set", f"data.split_seed={seed}", "--set", "optimizer.lr=0.1")
        assert (run.json["val_samples"], run.json["val_accuracy"]) == (20, 0.8)
