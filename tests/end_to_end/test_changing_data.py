"""Data that is damaged, repaired, removed or overwritten while a run needs it."""

import signal

import numpy as np
import pytest
from conftest import tiny
from pictures import config_for, fill, photo
from running import Live, assert_identical, checkpoint_steps, resume, send, suspend


def damage(file):
    """Spoils the inside of a PNG, where only decoding can notice. Returns what the file held."""
    whole = file.read_bytes()
    file.write_bytes(whole[:45] + bytes(8) + whole[53:] + whole[-12:])
    return whole


def streamed(work, **data):
    """Its twelfth step has train/dog/8.png, and is followed by the first validation."""
    fill(work.path / "pets/train")
    fill(work.path / "pets/val", first=100)
    config = config_for("pets", stream=True, normalize="none", **data)
    config["train"] |= {"batch_size": 2, "shuffle": False}
    return config | {"output": {"log_every": 5}}


@pytest.mark.parametrize(
    ("picture", "steps"), [("train/dog/8.png", 11), ("val/dog/8.png", 12), ("train/cat/0.png", 0)]
)
def test_a_damaged_picture_stops_the_run_and_a_repair_loses_nothing(work, ranks, picture, steps):
    config = streamed(work)
    unbroken = work.train(config, *ranks(2))
    whole = damage(work.path / "pets" / picture)
    stopped = work.train(config, *ranks(2), code=2)
    assert all(words in stopped.err for words in (picture, "data.skip_unreadable", "--resume"))
    assert checkpoint_steps(stopped.folder) == [steps]
    (work.path / "pets" / picture).write_bytes(whole)
    resumed = resume(work, *ranks(2), folder=stopped.folder)
    assert "read anew" in resumed.err
    assert_identical(resumed.folder, unbroken.folder)


def test_a_removed_picture_is_skipped_as_an_unreadable_one_is(work, ranks):
    config = streamed(work)
    pictures = [work.path / "pets" / part / "dog/8.png" for part in ("train", "val")]
    for picture in pictures:
        damage(picture)
    assert "val/dog/8.png" in work.train(config, *ranks(2), "--set", "data.skip_unreadable=1", code=2).err
    skipping = work.train(config, *ranks(2), "--set", "data.skip_unreadable=2")
    assert (skipping.err.count("skipping a picture"), skipping.json["val_samples"]) == (2, 23)
    scores = work.command("eval", skipping.folder, "--cpu", 2, "--json").json
    assert (scores["samples"], scores["accuracy"]) == (23, skipping.json["best"]["val_accuracy"])
    kept = work.train(config, *ranks(2), "--set", "data.skip_unreadable=2", "--set", "data.stream=false")
    assert_identical(kept.folder, skipping.folder)

    stopped = work.train(config, *ranks(2), code=2)
    for picture in pictures:
        picture.unlink()
    fill(work.path / "pets/train", ["newt"], count=3)
    resumed = resume(work, *ranks(2), folder=stopped.folder)
    assert "2 pictures went missing" in resumed.err
    assert "3 pictures came after" in resumed.err
    assert_identical(resumed.folder, skipping.folder)


def test_a_resume_and_eval_keep_the_split_up_to_ten_changes(work):
    folder = fill(work.path / "pets", count=30)
    config = config_for("pets", val_fraction=0.3) | {"optimizer": {"lr": 0.002}}
    unbroken = work.train(config, "--set", "train.epochs=6")
    run = work.train(config)
    for number in range(10):
        photo(number).save(folder / f'cat/0-{number} "new"\n.png')
    folder.rename(work.path / "moved")
    flags = ["--cpu", 1, "--set", "data.path=moved"]
    photo(0).save(work.path / "moved/dog/one-too-many.png")
    assert (
        "11 pictures were changed"
        in resume(work, *flags, "--set", "train.epochs=6", folder=run.folder, code=2).err
    )
    (work.path / "moved/dog/one-too-many.png").unlink()
    resume(work, *flags, "--set", "train.epochs=6", folder=run.folder)
    assert np.array_equal(run.weights["3.weight"], unbroken.weights["3.weight"])
    loss = work.command("eval", run.folder, "--cpu", 1, "--json").json["loss"]
    assert loss == pytest.approx(unbroken.json["best"]["val_loss"], rel=1e-5)


def streamed_arrays(work, order="C", **train):
    inputs = np.asarray(np.random.default_rng(0).random((60, 1, 3, 3)), np.float32, order)
    data = {"format": "npy", "train": work.arrays("a", inputs, np.arange(60) % 2), "stream": True}
    return tiny(data=data, train={"epochs": 1000, "max_steps": 400, "validate_every": "1 step"} | train)


@pytest.mark.parametrize(("name", "order"), [("a-x.npy", "C"), ("a-y.npy", "C"), ("a-x.npy", "F")])
@pytest.mark.parametrize("truncates", [False, True])
def test_an_overwritten_array_stops_the_run_before_it_is_learned(work, name, order, truncates):
    config = streamed_arrays(work, order)
    unbroken = work.train(config, "--cpu", "2")
    run = Live(work, config, "--cpu", 2).until()
    file = work.path / name
    whole = file.read_bytes()
    suspend(run.workers)
    file.write_bytes(whole[:128] + bytes(0 if truncates else len(whole) - 128))
    send(run.workers, signal.SIGCONT)
    assert f"{name} was written to" in run.end(2).err
    assert resume(work, "--cpu", 2, code=2).err
    file.write_bytes(whole)
    assert_identical(resume(work, "--cpu", 2).folder, unbroken.folder)


def test_an_overwritten_picture_stops_the_run(work):
    config = streamed(work)
    config["train"] |= {"epochs": 10**6}
    run = Live(work, config, "--cpu", 1).until()
    photo(7).save(work.path / "new.png")
    (work.path / "new.png").rename(work.path / "pets/train/dog/8.png")
    assert "dog/8.png was written to" in run.end(2).err
    assert checkpoint_steps(run.folder)


def test_a_deleted_array_lets_the_run_complete(work):
    run = Live(work, streamed_arrays(work), "--cpu", 1).until()
    (work.path / "a-x.npy").unlink()
    assert run.end(0).json["steps"] == 400
    assert "worst mistakes" in (run.folder / "report.html").read_text()


def test_a_run_does_not_go_on_without_any_validation_picture(work):
    folder = fill(work.path / "pets", count=20)
    run = work.train(config_for("pets"))
    for line in (run.folder / "files.txt").read_text().splitlines():
        if line.startswith("val "):
            (folder / line.split('"')[1]).unlink()
    longer = resume(work, "--cpu", 1, "--set", "train.epochs=9", folder=run.folder, code=2)
    assert "every validation picture is gone" in longer.err
    assert "4 pictures were replaced or removed" in work.command("eval", run.folder, "--cpu", 1, code=2).err
