"""What comes out of a run, in the hands of its real readers."""

import base64
import io
import json
import os
from html.parser import HTMLParser

import numpy as np
import pytest
from conftest import tiny
from pictures import Image, centre_crop, config_for, fill
from running import Live, experiment, resume

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (40, 4, 8, 6), dtype=np.uint8)
CONV = {"conv": {"channels": 4, "kernel": 3, "padding": 1}}
HEAD = ["flatten", {"linear": "auto"}]
MODELS = {
    "convolutions": (
        [
            {
                "conv": {
                    "channels": 6,
                    "kernel": [3, 2],
                    "stride": [2, 1],
                    "padding": [2, 1],
                    "dilation": 2,
                    "groups": 2,
                    "bias": False,
                }
            },
            "batch_norm",
            *HEAD,
        ],
        "cross_entropy",
        IMAGES,
        np.arange(40) % 7,
    ),
    "activations": (
        [CONV, "gelu", CONV, "silu", "tanh", CONV, "relu", "sigmoid", {"dropout": 0.5}, *HEAD],
        "bce",
        IMAGES,
        RANDOM.random((40, 3)),
    ),
    "pools": (
        [
            CONV,
            {"max_pool": {"kernel": 3, "stride": 2, "padding": 1}},
            {"avg_pool": {"kernel": 2, "stride": 1, "padding": 1}},
            "global_avg_pool",
            {"linear": "auto"},
        ],
        "cross_entropy",
        IMAGES,
        np.arange(40) % 3,
    ),
    "branches": (
        [
            {"residual": {"layers": [CONV], "shortcut": ["batch_norm"]}},
            {"concat": [{"max_pool": 2}, CONV, {"upsample": 2}]},
            {"conv": {"channels": "auto", "kernel": 1}},
        ],
        "mse",
        IMAGES,
        RANDOM.normal(50, 9, (40, 2, 8, 6)),
    ),
    "vectors": (
        [{"linear": 5}, "batch_norm", {"concat": ["tanh"]}, {"linear": 12}],
        "l1",
        RANDOM.normal(9, 3, (40, 7)),
        RANDOM.random((40, 2, 3, 2)),
    ),
    "group norms": (
        [
            CONV,
            {"group_norm": 2},
            {"leaky_relu": 0.2},
            "flatten",
            {"group_norm": 3},
            "leaky_relu",
            {"linear": "auto"},
        ],
        "cross_entropy",
        IMAGES,
        np.arange(40) % 3,
    ),
    "flat branches": (
        [CONV, "flatten", "batch_norm", {"residual": ["relu"]}, {"linear": "auto"}],
        "cross_entropy",
        IMAGES,
        np.arange(40) % 3,
    ),
}


def softmax(logits):
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def exported(work, run):
    runtime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")
    work.command("export", run.folder, "--onnx", "model.onnx")
    pytest.importorskip("onnx", reason="needs onnx").checker.check_model(
        work.path / "model.onnx", full_check=True
    )
    return runtime.InferenceSession(work.path / "model.onnx", providers=["CPUExecutionProvider"])


def train_on_arrays(work, name):
    layers, loss, inputs, targets = MODELS[name]
    data = {"format": "npy", "train": work.arrays("a", inputs, targets), "layout": "nchw"}
    return work.train(tiny(model={"layers": layers}, data=data, train={"loss": loss}, optimizer={"lr": 0.02}))


@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_reproduces_our_outputs(work, name):
    run = train_on_arrays(work, name)
    _, loss, inputs, _ = MODELS[name]
    work.command("predict", run.folder, "a-x.npy", "--cpu", 2, "--output", "ours.npy")
    session = exported(work, run)
    scaled = (inputs / 255 if inputs.dtype == np.uint8 else inputs).astype(np.float32)
    theirs = np.concatenate(
        [session.run(["output"], {"input": batch})[0] for batch in (scaled[:1], scaled[1:])]
    )
    theirs = {"cross_entropy": softmax, "bce": lambda x: 1 / (1 + np.exp(-x))}.get(loss, np.asarray)(theirs)
    np.testing.assert_allclose(np.load(work.path / "ours.npy"), theirs, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["convolutions", "branches"])
def test_a_gpu_predicts_what_the_cpu_does(work, gpu, name):
    run = train_on_arrays(work, name)
    for output, flags in {"cpu.npy": ["--cpu", 1], "gpu.npy": ["--gpus", gpu["uuid"]]}.items():
        work.command("predict", run.folder, "a-x.npy", *flags, "--output", output)
    np.testing.assert_allclose(
        np.load(work.path / "gpu.npy"), np.load(work.path / "cpu.npy"), rtol=1e-4, atol=1e-5
    )


def test_the_metadata_is_enough_to_serve_pictures(work):
    folder = fill(work.path / "pets")
    run = work.train(config_for(folder, crop_fraction=0.7))
    session = exported(work, run)
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    predictions = work.command(
        "predict", run.folder, "pets/dog", "pets/cat/1.jpg", "--cpu", 1, "--json"
    ).json["predictions"]
    assert len(predictions) == 13
    for ours in predictions:
        crop = centre_crop(
            Image.open(work.path / ours["input"]),
            metadata["resize"]["size"],
            metadata["resize"]["crop_fraction"],
        )
        (theirs,) = softmax(session.run(None, {"input": crop.transpose(2, 0, 1)[None] / np.float32(255)})[0])
        assert ours["probability"] == pytest.approx(
            theirs[metadata["class_names"].index(ours["class"])], abs=0.01
        )


def test_eval_agrees_with_numpy_and_with_the_run(work, ranks):
    run = train_on_arrays(work, "convolutions")
    labels = MODELS["convolutions"][3]
    work.command("predict", run.folder, "a-x.npy", "--cpu", 1, "--output", "p.npy")
    probabilities = np.load(work.path / "p.npy")
    scores = work.command(
        "eval", run.folder, "--data", "a-x.npy", "--targets", "a-y.npy", "--json", *ranks(3)
    ).json
    matrix = np.zeros((7, 7), int)
    np.add.at(matrix, (labels, probabilities.argmax(1)), 1)
    assert scores["confusion_matrix"] == matrix.tolist()
    assert scores["loss"] == pytest.approx(-np.log(probabilities[np.arange(40), labels]).mean(), rel=1e-4)
    assert scores["accuracy"] == matrix.trace() / 40
    assert scores["top5_accuracy"] == (probabilities.argsort(1)[:, 2:] == labels[:, None]).sum() / 40
    assert [each["recall"] for each in scores["classes"]] == pytest.approx(matrix.diagonal() / matrix.sum(1))

    own = work.command("eval", run.folder / "model.safetensors", "--json", "--cpu", 1).json
    assert (own["samples"], own["loss"]) == (4, pytest.approx(run.json["val_loss"], rel=1e-5))


@pytest.mark.parametrize("kind", ["csv", "images", "synthetic"])
def test_eval_refuses_when_the_data_is_no_longer_the_runs(work, kind):
    rows = [f"{i / 7},{'' if i == 3 else i % 5},{i % 2}\n" for i in range(40)]
    (work.path / "table.csv").write_text("x,gap,y\n" + "".join(rows))
    configs = {
        "csv": tiny(data={"format": "csv", "train": "table.csv", "target": "y", "missing": "fill"}),
        "images": config_for(fill(work.path / "pets"), augment={"resized_crop": True}),
        "synthetic": tiny(train={"seed": 3}),
    }
    run = work.train(configs[kind])

    def evaluate(*flags, code=0):
        return work.command("eval", run.folder, "--cpu", 1, *flags, code=code).err

    assert "has changed" not in evaluate()
    (work.path / "table.csv").write_text("x,gap,y\n" + "".join(reversed(rows)))
    for file in (work.path / "pets/cat").glob("*.*"):
        file.rename(file.with_name(f"last-{file.name}"))
    assert ("has changed" in evaluate(code=0 if kind == "synthetic" else 2)) == (kind != "synthetic")
    for checkpoint in (run.folder / "checkpoints").iterdir():
        checkpoint.write_text("damaged")
    assert "has changed" in evaluate("--set", "data.val_fraction=0.5", code=2)


def test_inputs_that_do_not_fit_the_model_are_refused(work):
    run = train_on_arrays(work, "pools")
    work.arrays("small", IMAGES[..., :4], np.arange(40))
    work.arrays("floats", IMAGES / 255, np.arange(40))
    for arguments, message in [
        (["predict", run.folder, "small-x.npy"], "the model's have [4, 8, 6]"),
        (["predict", run.folder, "floats-x.npy"], "bytes"),
        (["predict", run.folder, "run.yaml"], "takes one .npy file"),
        (["eval", run.folder, "--data", "a-x.npy"], "--targets"),
        (["eval", run.folder, "--data", "a-x.npy", "--targets", "small-y.npy"], "out of range"),
        (["eval", "."], "has neither best.safetensors"),
    ]:
        assert message in work.command(*arguments, "--cpu", 1, code=2).err


def test_a_path_that_cannot_be_looked_at_is_bad_input(work):
    run = work.train(config_for(fill(work.path / "pets")))
    (work.path / "loop").symlink_to("loop")
    errors = [
        work.command("eval", "loop", code=2).err,
        work.command("predict", run.folder, "loop", code=2).err,
        *(work.train(tiny(data={"format": name, "path": "loop"}), code=2).err for name in ("idx", "cifar")),
    ]
    assert all("loop" in err and "Too many levels of symbolic links" in err for err in errors), errors


def test_outputs_go_through_links_and_pipes(work):
    run = work.train(config_for(fill(work.path / "pets")))
    (work.path / "link").symlink_to("real")
    os.mkfifo(work.path / "pipe")
    for command in (
        ["predict", run.folder, "pets", "--cpu", 1, "--output"],
        ["export", run.folder, "--onnx"],
    ):
        reader = work.spawn("sh", "-c", "exec cat pipe > piped")
        for name in ("plain", "link", "pipe"):
            work.command(*command, name, "--overwrite")
        reader.wait(60)
        assert (work.path / "link").is_symlink() and (work.path / "pipe").is_fifo()
        assert len({(work.path / name).read_bytes() for name in ("plain", "real", "piped")}) == 1


def test_tensorboard_reads_a_resumed_run_without_gap_or_repeat(work):
    reader = pytest.importorskip(
        "tensorboard.backend.event_processing.event_accumulator", reason="needs TensorBoard"
    )
    config = experiment()
    config["output"]["checkpoint_every"] = "100 steps"
    killed = Live(work, config, "--cpu", 1).until("step 150 ")
    killed.launcher.kill()
    killed.launcher.wait()
    run = resume(work, "--cpu", 1)
    assert len(list((run.folder / "tensorboard").iterdir())) == 2
    events = reader.EventAccumulator(str(run.folder / "tensorboard")).Reload()
    for tag, key in {
        "train/loss": "loss",
        "train/lr": "lr",
        "val/loss": "val_loss",
        "val/accuracy": "val_accuracy",
    }.items():
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(run.metrics(key))
    assert [event.step for event in events.Scalars("val/loss")] == list(range(1, 601))


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_shows_the_worst_mistake_and_keeps_names_as_text(work):
    hostile = "<script>alert(\"x\")<b onclick='y'> &amp;"
    fill(work.path / "pets/train", ["cat", hostile])
    val = fill(work.path / "pets/val", ["cat", hostile], first=100)
    misfiled = (val / "cat/4.png").rename(val / hostile / '"><img src=x>.png')
    run = work.train(config_for("pets"), "--cpu", "2", "--set", "train.epochs=15")
    page = Page(run.folder / "report.html")
    assert f"{hostile} taken for cat" in page.text
    assert misfiled.name in page.text
    assert not [
        tag for tag, attributes in page.tags if tag in ("script", "link", "a") or "onclick" in attributes
    ]
    assert sum(tag == "svg" for tag, _ in page.tags) == 6, "five charts, and the ROC curves"
    (source,) = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    shown = Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,"))))
    whole = Image.open(misfiled).resize((16, 16), Image.BILINEAR)
    assert np.abs(np.asarray(shown).astype(int) - np.asarray(whole)).max() <= 1


def test_more_ranks_than_samples_give_one_ranks_answer(work, ranks):
    run = work.train(config_for(fill(work.path / "pets")))
    for command in (["predict", run.folder, "pets/cat/0.png"], ["eval", run.folder]):
        one, three = (work.command(*command, *ranks(count)).out for count in (1, 3))
        assert one == three


def test_the_summary_has_the_figures_of_the_best_weights(work):
    run = work.train(tiny(train={"epochs": 30}, optimizer={"lr": 0.05}))
    best = run.json["best"]
    assert best["step"] == run.json["best_step"] < run.json["steps"]
    assert json.dumps(best, separators=(",", ":")) in (run.folder / "metrics.jsonl").read_text()
    assert work.command("eval", run.folder, "--cpu", 1, "--json").json["loss"] == pytest.approx(
        best["val_loss"], rel=1e-5
    )
    closing = work.command("--resume", "--output", run.folder).out
    assert (
        f"val loss {best['val_loss']:.4g} and accuracy {best['val_accuracy']:.4f} at step {best['step']}"
        in closing
    )


@pytest.mark.parametrize("classes", [2, 6])
def test_top_5_is_printed_only_where_it_can_miss(work, classes):
    run = work.train(tiny(data={"classes": classes}))
    assert ("top5" in work.command("eval", run.folder, "--cpu", 1).out) == (classes > 5)


def test_predict_writes_the_form_that_the_name_says(work):
    from pictures import Image

    random = np.random.default_rng(0)
    files = work.arrays("a", random.random((14, 2, 5, 7)), random.integers(0, 3, (14, 5, 7)))
    run = work.train(
        tiny(
            model={"layers": [{"conv": {"channels": "auto", "kernel": 1}}]},
            data={"format": "npy", "train": files},
        )
    )
    np.save(work.path / "one.npy", np.load(work.path / "a-x.npy")[3:4])

    def predict(source, output, code=0):
        return work.command(
            "predict", run.folder, source, "--cpu", 1, "--json", "--output", output, code=code
        )

    assert predict("a-x.npy", "out.JSON").json == json.loads((work.path / "out.JSON").read_text())
    for source, output in [("a-x.npy", "out.npy"), ("a-x.npy", "masks"), ("one.npy", "mask.png")]:
        predict(source, output)
    expected = np.load(work.path / "out.npy").argmax(1)
    assert np.array_equal([np.asarray(Image.open(work.path / f"masks/{i}.png")) for i in range(14)], expected)
    assert np.array_equal(Image.open(work.path / "mask.png"), expected[3])
    assert "name a folder" in predict("a-x.npy", "mask.png", code=2).err
    classifier = work.train(
        tiny(data={"shape": [2, 5, 7]}, model={"layers": ["flatten", {"linear": "auto"}]})
    )
    np.save(work.path / "bytes.npy", np.zeros((1, 2, 5, 7), np.uint8))
    assert (
        "for each pixel"
        in work.command("predict", classifier.folder, "bytes.npy", "--output", "x.png", code=2).err
    )
