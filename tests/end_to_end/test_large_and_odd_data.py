"""CIFAR, sets that are streamed, and tasks other than balanced classification."""

import numpy as np
import pytest
from conftest import ROOT, tiny
from running import Live, assert_identical, assert_same_weights, peak_kib, resume

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_is_its_arrays(work, classes):
    images, labels = RANDOM.integers(0, 256, (60, 3, 32, 32), dtype=np.uint8), RANDOM.integers(0, classes, 60)
    records = np.column_stack([*[labels // 5] * (classes == 100), labels, images.reshape(60, -1)]).astype(
        np.uint8
    )
    folder = work.path / "data" / {10: "cifar-10-batches-bin", 100: "cifar-100-binary"}[classes]
    folder.mkdir(parents=True)
    names = [f"data_batch_{i}.bin" for i in range(1, 6)] if classes == 10 else ["train.bin"]
    for name, part in zip(names, np.split(records[:50], len(names)), strict=True):
        part.tofile(folder / name)
    records[50:].tofile(folder / ("test_batch.bin" if classes == 10 else "test.bin"))
    (folder / ("batches.meta.txt" if classes == 10 else "fine_label_names.txt")).write_text(
        "".join(f"c{i}\n" for i in range(classes)) + "\n"
    )
    run = work.train(tiny(data={"format": "cifar", "path": "data"}))
    arrays = {
        "train": work.arrays("a", images[:50], labels[:50]),
        "val": work.arrays("v", images[50:], labels[50:]),
    }
    expected = work.train(tiny(data={"format": "npy", "classes": classes} | arrays))
    assert_same_weights(run.weights, expected.weights)
    assert run.json["val_loss"] == expected.json["val_loss"]
    assert (
        work.command("eval", run.folder, "--cpu", 1, "--json").json["classes"][-1]["name"]
        == f"c{classes - 1}"
    )

    (folder / names[0]).write_bytes(records[:2].tobytes()[:-1])
    assert "truncated" in work.train(tiny(data={"format": "cifar", "path": "data"}), code=2).err
    assert "pickled" in work.train(tiny(data={"format": "cifar", "path": "."}), code=2).err


@pytest.mark.parametrize(("dtype", "order"), [("u1", "C"), ("<f4", "C"), (">i2", "F")])
def test_streamed_arrays_train_and_resume_as_stored_ones(work, ranks, dtype, order):
    inputs = np.asarray(RANDOM.integers(0, 200, (70, 2, 6, 5)), dtype, order)
    data = {
        "format": "npy",
        "train": work.arrays("a", inputs, RANDOM.integers(0, 3, (70, 6, 5))),
        "val_fraction": 0.4,
    }
    config = tiny(
        model={"layers": [{"conv": {"channels": "auto", "kernel": 3, "padding": 1}}, {"dropout": 0.1}]},
        data=data | {"augment": {"flip": True, "pad_crop": 1}},
        train={
            "epochs": 5,
            "batch_size": 7,
            "accumulate": 2,
            "deterministic": True,
            "class_weights": "balanced",
        },
        output={"log_every": 2},
    )
    stored = work.train(config, *ranks(2))
    streamed = work.train(config, *ranks(2), "--set", "train.epochs=2", "--set", "data.stream=true")
    if dtype == "u1":
        resume(work, *ranks(2), "--set", "train.epochs=3", folder=streamed.folder)
    assert_identical(
        resume(work, *ranks(2), "--set", "data.stream=true", folder=streamed.folder).folder, stored.folder
    )


def test_a_set_too_large_for_its_part_of_the_gpu_streams(work, gpu):
    config = tiny(
        data={"shape": [1, 100, 100], "samples": 60_000},
        train={"epochs": 1, "batch_size": 256, "deterministic": True},
    )
    limited = work.train(config, "--gpus", gpu["uuid"], "--set", "devices.memory_limit=1700MiB")
    resident = work.train(config, "--gpus", gpu["uuid"])
    assert limited.json["peak_device_mib"] < resident.json["peak_device_mib"] - 400
    assert limited.json["val_loss"] == pytest.approx(resident.json["val_loss"], rel=1e-3)


@pytest.mark.unsanitized
def test_a_streamed_set_needs_memory_only_for_its_index(work):
    def peak_with(samples):
        np.lib.format.open_memmap(work.path / "x.npy", "w+", np.uint8, (samples, 20_000))  # sparse, so quick
        np.save(work.path / "y.npy", np.arange(samples) % 2)
        data = {
            "format": "npy",
            "train": {"inputs": "x.npy", "targets": "y.npy"},
            "stream": True,
            "normalize": "none",
        }
        config = tiny(
            model={"layers": [{"linear": "auto"}]}, data=data, train={"epochs": 10**6, "batch_size": 50}
        )
        run = Live(work, config, "--cpu", 1, "--overwrite").until()
        peak = peak_kib([run.pid, *run.workers])
        run.stop()
        return peak

    assert peak_with(20_000) - peak_with(2_000) < 8_000  # for 360,000 KiB more data


@pytest.mark.unsanitized
def test_the_example_u_net_learns_to_denoise(work):
    y, x = np.mgrid[:16, :16]
    centres, radii = RANDOM.uniform(4, 12, (2, 400, 1, 1)), RANDOM.uniform(2, 5, (400, 1, 1))
    clean = (np.hypot(y - centres[0], x - centres[1]) < radii).astype(np.float32)[:, None]
    noisy = clean + RANDOM.normal(0, 0.5, clean.shape)
    files = work.arrays("a", noisy, clean)
    run = work.train(ROOT / "examples/unet.yaml", "--set", f"data.train={files}", "--set", "train.epochs=6")
    (score,) = work.command("eval", run.folder, "--cpu", 1, "--json").json["targets"]
    print(f"ours rmse {score['rmse']:.3f}")
    assert score["rmse"] < 0.15  # the best that can be done pixel by pixel is 0.27


def test_balanced_weights_raise_balanced_accuracy(work):
    labels = np.arange(4000) % 20 == 0
    data = {
        "format": "npy",
        "train": work.arrays("a", RANDOM.normal(0, 1, (4000, 2)) + labels[:, None], labels),
        "val_fraction": 0.5,
    }
    config = tiny(data=data, train={"epochs": 10, "batch_size": 100}, optimizer={"lr": 0.01})
    plain, balanced = (
        work.train(config, "--set", f"train.class_weights={weights}").json["val_balanced_accuracy"]
        for weights in ("null", "balanced")
    )
    print(f"ours {plain:.3f} -> {balanced:.3f}")
    assert balanced > plain + 0.15


@pytest.mark.parametrize(("loss", "marker"), [("cross_entropy", 255), ("cross_entropy", -100), ("bce", 255)])
def test_ignored_labels_count_as_in_pytorch(work, ranks, torch, loss, marker):
    inputs = RANDOM.normal(0, 1, (24, 1, 6, 6)).astype(np.float32)
    labels = np.where(RANDOM.random((24, 6, 6)) < 0.3, marker, inputs[:, 0] > 0.5)
    files = work.arrays("a", inputs, labels)
    config = tiny(
        model={"layers": [{"conv": {"channels": "auto", "kernel": 1}}]},
        data={"format": "npy", "train": files, "val": files, "normalize": "none"},
        train={"loss": loss, "batch_size": 24, "epochs": 1, "precision": "fp32"},
        optimizer={"name": "sgd", "lr": 0},
    )
    if marker != -100:
        assert "data.ignore_label" in work.train(config, code=2).err
        config["data"]["ignore_label"] = marker
    start = work.train(config)
    run = work.train(config, *ranks(2), "--set", "optimizer.lr=1", "--set", "data.stream=true")

    def loss_and_accuracy(weights):
        logits = torch.conv2d(torch.from_numpy(inputs), *weights).permute(0, 2, 3, 1)[labels != marker]
        targets = torch.from_numpy(labels[labels != marker])
        if loss == "bce":
            return torch.binary_cross_entropy_with_logits(logits[:, 0], targets.float()).mean(), (
                logits[:, 0] > 0
            ) == targets
        return torch.nn.functional.cross_entropy(logits, targets), logits.argmax(1) == targets

    weights = [torch.tensor(start.weights[name], requires_grad=True) for name in ("0.weight", "0.bias")]
    loss_and_accuracy(weights)[0].backward()
    weights = [(value - value.grad).detach() for value in weights]
    np.testing.assert_allclose(run.weights["0.weight"], weights[0], atol=1e-5)
    expected_loss, hits = loss_and_accuracy(weights)
    expected = pytest.approx([expected_loss.item(), hits.double().mean().item()], rel=1e-4)
    assert [run.json["val_loss"], run.json["val_accuracy"]] == expected
    scores = work.command(
        "eval", run.folder, "--data", "a-x.npy", "--targets", "a-y.npy", "--cpu", 1, "--json"
    ).json
    assert [scores["loss"], scores["accuracy"]] == expected


@pytest.mark.parametrize("shape", [(32, 32, 13), (24, 40, 6), (9, 9, 40)])
def test_many_channels_last_ask_for_the_layout(work, shape):
    data = {"format": "npy", "train": work.arrays("a", RANDOM.random((20, *shape)), np.arange(20) % 2)}
    assert "data.layout" in work.train(tiny(data=data), code=2).err
    run = work.train(tiny(data=data | {"layout": "nhwc"}))
    np.save(work.path / "first.npy", np.load(work.path / "a-x.npy").transpose(0, 3, 1, 2))
    predict = ["predict", run.folder, "first.npy", "--cpu", 1]
    assert "--set data.layout=nchw" in work.command(*predict, code=2).err
    assert (
        work.command(*predict, "--set", "data.layout=nchw").out
        == work.command("predict", run.folder, "a-x.npy", "--cpu", 1).out
    )


@pytest.mark.parametrize("dtype", [str, bytes, object])
def test_the_advice_for_labels_that_are_text_works(work, dtype):
    labels = np.array(["oak", "elm"] * 10, dtype)
    config = tiny(data={"format": "npy", "train": work.arrays("a", RANDOM.random((20, 3)), labels)})
    assert "numpy.unique(array, return_inverse=True)[1]" in work.train(config, code=2).err
    np.save(work.path / "a-y.npy", np.unique(labels, return_inverse=True)[1])
    assert work.train(config).description["output_shape"] == [2]


@pytest.mark.unsanitized
def test_twenty_thousand_classes_from_an_array(work):
    labels = np.arange(0, 20_000, 50)[::-1] + 49
    config = tiny(data={"format": "npy", "train": work.arrays("a", RANDOM.random((400, 3)), labels)})
    run = work.train(config, "--set", "train.max_steps=2", "--set", "train.loss=cross_entropy")
    predict = ["predict", run.folder, "a-x.npy", "--cpu", 1]
    work.command(*predict, "--output", "all.npy")
    probabilities = np.load(work.path / "all.npy")
    assert probabilities.shape == (400, 20_000)
    top = [
        [int(guess["class"]) for guess in row["top"]]
        for row in work.command(*predict, "--top", 3, "--json").json["predictions"]
    ]
    assert top == np.argsort(-probabilities, kind="stable")[:, :3].tolist()


def test_masks_of_0_and_255_are_not_told_to_ignore_a_class(work):
    masks = 255 * (RANDOM.random((20, 4, 4)) > 0.5)
    data = {"format": "npy", "train": work.arrays("a", RANDOM.random((20, 1, 4, 4)), masks)}
    model = {"layers": [{"conv": {"channels": "auto", "kernel": 1}}]}
    assert "divide them by 255" in work.train(tiny(data=data, model=model), code=2).err
