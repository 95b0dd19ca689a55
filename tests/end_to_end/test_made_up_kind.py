"""A kind of data that the core has never heard of, from tests/made_up_kind."""

import pytest
from conftest import BUILD
from running import assert_same_weights

CONFIG = {
    "model": {"layers": [{"linear": 32}, "relu", {"linear": "auto"}]},
    "data": {"format": "spirals", "turns": 0.25},
    "train": {"epochs": 12, "batch_size": 24},
    "optimizer": {"lr": 0.02},
}


@pytest.fixture
def with_spirals(work):
    work.program = BUILD / "made-up-kind/gputrain"


def test_it_trains_resumes_and_evaluates_on_two_ranks(work, ranks, with_spirals):
    whole = work.train(CONFIG, *ranks(2), "--set", "train.deterministic=true")
    assert whole.json["world_size"] == 2
    assert whole.json["val_accuracy"] > 0.9
    assert whole.description["data"]["turns"] == 0.25

    half = work.train(CONFIG, *ranks(2), "--set", "train.deterministic=true", "--set", "train.epochs=5")
    resume = ["--config", "run.yaml", "--output", half.folder, "--resume", "--json", *ranks(2)]
    assert "data.turns is 2" in work.command(*resume, "--set", "data.turns=2", code=2).err
    resumed = work.command(*resume, "--set", "train.deterministic=true")
    assert resumed.json["resumed_from_step"] == half.json["steps"]
    assert_same_weights(half.weights, whole.weights)

    scores = work.command("eval", half.folder, "--json", "--cpu", 2).json
    assert [entry["name"] for entry in scores["classes"]] == ["first", "second"]
    assert scores["accuracy"] > 0.9


def test_its_keys_are_its_own(work, with_spirals):
    other = CONFIG | {"data": {"format": "synthetic", "shape": [2], "turns": 1}}
    assert "data.turns has no effect, because the format is synthetic" in work.train(other, code=2).err
    assert "data.path has no effect" in work.train(CONFIG, "--set", "data.path=x", code=2).err


def test_the_released_programs_lack_it(work):
    assert "unknown key 'data.turns'" in work.train(CONFIG, code=2).err
