"""The figures of a validation against scikit-learn, and the schedule that follows them against PyTorch."""

import numpy as np
import pytest
from conftest import tiny
from running import as_if_killed_after, assert_identical, resume

metrics = pytest.importorskip("sklearn.metrics", reason="needs scikit-learn")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def scored(work, flags, inputs, targets, layers, loss, **data):
    """Trains briefly. Returns the summary, what `eval` prints, and what `predict` gives."""
    files = work.arrays("a", inputs.astype(np.float32), targets)
    config = {
        "model": {"layers": layers},
        "data": {"format": "npy", "train": files, "val": files} | data,
        "train": {"epochs": 1, "batch_size": 12, "loss": loss, "precision": "fp32"},
        "optimizer": {"lr": 0.02},
    }
    run = work.train(config, *flags)
    work.command("predict", run.folder, files["inputs"], *flags, "--output", "p.npy")
    return run, work.command("eval", run.folder, *flags, "--json").json, np.load(work.path / "p.npy")


def assert_figures(run, evaluation, **expected):
    for name, value in expected.items():
        ours = [
            run.json[f"val_{name}"],
            run.json["best"][f"val_{name}"],
            *run.metrics(f"val_{name}"),
            evaluation[name],
        ]
        assert ours == pytest.approx(4 * [value], abs=1e-6), name


@pytest.fixture(params=[1, 3])
def flags(request, ranks):
    return ranks(request.param)


def one_hot(random, width):
    """Few different inputs make many outputs tie. With one term in each sum, rounding cannot part them."""
    return np.eye(width, dtype=int)[random.integers(0, width, 157)]


@pytest.mark.parametrize("classes", [2, 5])
def test_classes_with_ties_an_absent_class_and_ignored_labels(work, flags, classes):
    random = np.random.default_rng(0)
    inputs = one_hot(random, 7)
    labels = (inputs.argmax(1) + (random.random(157) < 0.3)) % min(classes, 4)
    labels[::11] = -100
    run, evaluation, guesses = scored(
        work, flags, inputs, labels, [{"linear": "auto"}], "cross_entropy", classes=classes, normalize="none"
    )
    truth, guesses = labels[labels >= 0], guesses[labels >= 0]
    present = [1] if classes == 2 else range(4)
    areas = [metrics.roc_auc_score(truth == c, guesses[:, c]) for c in present]
    scores = metrics.f1_score(truth, guesses.argmax(1), labels=present, average=None)
    assert_figures(run, evaluation, f1=scores.mean(), auc=np.mean(areas))
    assert [evaluation["classes"][c]["auc"] for c in present] == pytest.approx(areas, abs=1e-6)
    assert [evaluation["classes"][c]["f1"] for c in present] == pytest.approx(scores, abs=1e-6)
    assert classes == 2 or evaluation["classes"][4]["auc"] is None
    assert "ROC curves" in (run.folder / "report.html").read_text()


def test_several_labels(work, flags):
    random = np.random.default_rng(0)
    inputs = one_hot(random, 4)
    targets = inputs ^ (random.random((157, 4)) < 0.2)
    targets[:, 3] = 0
    targets[random.random(targets.shape) < 0.1] = 9
    run, evaluation, guesses = scored(
        work, flags, inputs, targets, [{"linear": "auto"}], "bce", ignore_label=9, normalize="none"
    )
    pairs = [(targets[targets[:, c] != 9, c], guesses[targets[:, c] != 9, c]) for c in range(3)]
    areas = [metrics.roc_auc_score(*pair) for pair in pairs]
    assert_figures(
        run, evaluation, f1=np.mean([metrics.f1_score(t, p > 0.5) for t, p in pairs]), auc=np.mean(areas)
    )
    assert [label["auc"] for label in evaluation["labels"]] == pytest.approx([*areas, None], abs=1e-6)


def test_quantities(work, flags):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(157, 3))
    targets = (inputs[:, :2] * [0.5, 2] + random.normal(size=(157, 2)) + [1, -3]).astype(np.float32)
    run, evaluation, guesses = scored(work, flags, inputs, targets, [{"linear": "auto"}], "mse")
    assert_figures(
        run,
        evaluation,
        r2=metrics.r2_score(targets, guesses),
        mae=metrics.mean_absolute_error(targets, guesses),
    )
    each = metrics.r2_score(targets, guesses, multioutput="raw_values")
    assert [target["r2"] for target in evaluation["targets"]] == pytest.approx(each, abs=1e-6)
    assert (run.folder / "report.html").read_text().partition("against true values")[2].count(
        "<circle"
    ) == 2 * 157


@pytest.mark.parametrize("loss", ["dice", "bce"])
def test_maps(work, flags, loss):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(50, 3, 7, 7))
    labels = (inputs + random.normal(size=inputs.shape)).argmax(1) % (3 if loss == "dice" else 2)
    labels[:, 0] = 255
    data = {"ignore_label": 255} | ({"classes": 4} if loss == "dice" else {})
    run, evaluation, guesses = scored(
        work, flags, inputs, labels, [{"conv": {"channels": "auto", "kernel": 1}}], loss, **data
    )
    guesses = guesses.argmax(1) if loss == "dice" else guesses[:, 0] > 0.5
    pair, options = (
        (labels[:, 1:].ravel(), guesses[:, 1:].ravel()),
        {"labels": np.unique(labels)[:-1], "average": "macro"},
    )
    assert_figures(
        run, evaluation, iou=metrics.jaccard_score(*pair, **options), dice=metrics.f1_score(*pair, **options)
    )
    assert evaluation["loss"] == pytest.approx(run.json["val_loss"], rel=1e-5)


def test_a_figure_that_the_targets_lack_cannot_be_monitored(work):
    assert "val_f1 or val_auc" in work.train(tiny(train={"monitor": "val_iou"}), code=2).err


@pytest.mark.parametrize(("monitor", "mode"), [("val_loss", "min"), ("val_auc", "max")])
def test_the_plateau_schedule_is_pytorchs_and_resumes_exactly(work, torch, ranks, monitor, mode):
    flags = ranks(2)
    config = tiny(
        data={"val_fraction": 0.4},
        train={"epochs": 12, "monitor": monitor, "deterministic": True},
        optimizer={"lr": 0.05},
        schedule={"name": "plateau", "patience": 1, "gamma": 0.5},
        output={"log_every": 4, "checkpoint_every": "1 epoch", "keep": 12},
    )
    unbroken, run = work.train(config, *flags), work.train(config, *flags)
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.05)
    scheduler, rates = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode, 0.5, 1), []
    for value in run.metrics(monitor):
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step(value)
    assert run.metrics("lr") == pytest.approx(rates) and len(set(rates)) > 2
    as_if_killed_after(run.folder, 28)
    resume(work, *flags, folder=run.folder.name)
    assert_identical(run.folder, unbroken.folder)
    assert "before the plateau" in work.train(config, "--set", "train.patience=2", code=2).err
