"""What released versions wrote still works. tests/formats/README.md describes the stored files."""

import hashlib
import json
import re
import shutil

import numpy as np
import pytest
import yaml
from conftest import BUILD, ROOT, load_file
from running import record_of, resume

FORMATS = ROOT / "tests/formats"
FORMAT_1 = FORMATS / "1"
# For each stored run: the inputs of its stored predictions, and the step of its stopped folder.
RUNS = {
    "1": ("inputs.npy", 5),
    "1/pictures": ("photos", 6),
    "1/fine-tuning": ("photos/val", 9),
    "1/table": ("table.csv", 9),
    "1/regression": ("table.csv", 9),
    "1/odd-pictures": ("photos", 5),
    "1/odd-table": ("respelt.csv", 5),
    "2/pictures": ("photos", 5),
    "2/masks": ("images", 5),
    "2/table": ("table.csv", 5),
    "2/documents": (None, 5),
    "2/chat": (None, 5),
    "2/adapter": (None, 5),
}
INITIAL_WEIGHTS = yaml.safe_load((FORMAT_1 / "initial-weights.yaml").read_text())


@pytest.fixture(params=RUNS)
def stored_run(request, work):
    """Makes a copy of a stored run the working folder, and returns the run's name."""
    work.path = shutil.copytree(FORMATS / request.param, work.path / "copy")
    config = work.path / "finished/config.yaml"  # `eval` finds the data by the absolute paths in it
    original_folder = rf"/tmp/format-1|/tmp/gputrain-formats/{request.param[2:]}"
    config.write_text(re.sub(original_folder, str(work.path), config.read_text()))
    return request.param


def read_json(file):
    return json.loads(file.read_text())


def assert_includes(actual, expected):
    """Compares JSON values. A later version may add keys, and another CPU may round differently."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_includes(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_includes(actual_item, expected_item)
    else:
        assert actual == (pytest.approx(expected, rel=1e-4) if isinstance(expected, float) else expected)


def assert_close(actual, expected, name=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6, err_msg=name)


def read_description(file):
    safetensors = pytest.importorskip("safetensors", reason="needs safetensors")
    with safetensors.safe_open(file, "numpy") as opened:
        return json.loads(opened.metadata()["gputrain"])


def assert_same_weights_file(actual_file, expected_file, with_counters=True):
    actual, expected = load_file(actual_file), load_file(expected_file)
    assert actual.keys() == expected.keys()
    for name in expected:
        if with_counters or not name.endswith("num_batches_tracked"):
            assert_close(actual[name], expected[name], name)
    description = read_description(expected_file)
    description.get("base", {}).pop("source", None)  # The base has moved along with the run.
    description["model"] = description["model"].replace(" rope_scaling: null,", "")  # It says nothing.
    assert_includes(read_description(actual_file), description)


def assert_same_run(folder, expected_folder, with_counters=True):
    for name in ("model.safetensors", "best.safetensors"):
        assert_same_weights_file(folder / name, expected_folder / name, with_counters)
    assert_includes(record_of(folder), record_of(expected_folder))


def flags_for(stored_run):
    return ["--cpu", 1, *(["--set", "model.base=base"] if stored_run == "2/adapter" else [])]


def only(*names):
    return pytest.mark.parametrize("stored_run", names, indirect=True)


def test_a_stopped_run_resumes_to_the_same_weights(work, stored_run):
    resumed = resume(work, "--cpu", 1, folder="stopped")
    assert resumed.json["resumed_from_step"] == RUNS[stored_run][1]
    assert_same_run(resumed.folder, work.path / "finished")


@only("1/pictures")
def test_an_empty_file_that_was_no_sample_then_is_none_now(work, stored_run):
    (work.path / "photos/cats/empty.webp").touch()
    assert_same_run(resume(work, "--cpu", 1, folder="stopped").folder, work.path / "finished")


@only(*(name for name in RUNS if name.startswith("2/")))
def test_a_stopped_run_resumes_from_its_own_folder_on_two_ranks(work, stored_run):
    (work.path / "finished/config.yaml").replace(work.path / "stopped/config.yaml")
    resumed = work.command("--resume", "--output", "stopped", "--cpu", 2, "--json").json
    assert resumed["resumed_from_step"] == RUNS[stored_run][1]
    assert resumed["steps"] == read_json(work.path / "finished/summary.json")["steps"]


# A new run reads the other data by today's rules.
ordinary_runs = only("1", "1/pictures", "1/fine-tuning", "1/table", "1/regression")


@ordinary_runs
def test_a_config_trains_to_the_same_weights(work, stored_run):
    is_tuned = stored_run == "1/fine-tuning"
    # The changelog gives this key for the earlier way of resizing.
    flags = [
        "--set",
        f"model.weights={FORMAT_1}/pictures/finished/model.safetensors",
        "--set",
        "data.crop_mode=center",
    ]
    run = work.train(work.path / "run.yaml", *(flags if is_tuned else []))
    # Format 1 counted the steps, where PyTorch counts the batches that a norm has seen in all its training.
    assert_same_run(run.folder, work.path / "finished", with_counters=not is_tuned)


def test_a_finished_run_is_recognised_and_can_be_made_longer(work, stored_run):
    summary = read_json(work.path / "finished/summary.json")
    again = resume(work, "--cpu", 1, folder="finished")
    assert "finished already" in again.err
    assert_includes(again.json, summary | {"folder": str(again.folder)})
    longer = resume(work, "--cpu", 1, "--set", "train.epochs=13", folder="finished").json
    assert longer["steps"] > longer["resumed_from_step"] == summary["steps"]


@ordinary_runs
def test_stored_weights_start_a_new_run(work, stored_run):
    flags = ["--set", "model.weights=finished/model.safetensors", "--set", "optimizer.lr=0"]
    weights = work.train(work.path / "run.yaml", *flags).weights
    for name, expected in load_file(work.path / "finished/model.safetensors").items():
        assert not name.endswith(("weight", "bias")) or np.array_equal(weights[name], expected), name


def test_a_finished_run_predicts_and_scores_the_same(work, stored_run):
    expected, flags = work.path / "expected", flags_for(stored_run)
    if inputs := RUNS[stored_run][0]:
        predict = ["predict", "finished", inputs, *flags]
        assert_includes(work.command(*predict, "--json").json, read_json(expected / "predict.json"))
        work.command(*predict, "--output", "outputs.npy")
        assert_close(np.load(work.path / "outputs.npy"), np.load(expected / "outputs.npy"))
    elif stored_run != "2/documents":  # That model sees later tokens, and so cannot generate.
        text = work.command("generate", "finished", "--prompt", "sky:", "--max-tokens", 12, "--json", *flags)
        assert_includes(text.json, read_json(expected / "generate.json"))
    scores = work.command("eval", "finished", "--json", *flags)
    assert_includes(scores.json, read_json(expected / "eval.json"))
    assert "the data has changed" not in scores.err


@only(*(name for name in RUNS if RUNS[name][0]))
def test_a_finished_run_exports_the_same_onnx_model(work, stored_run):
    work.command("export", "finished", "--onnx", "model.onnx")
    runtime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")
    shape = read_description(work.path / "finished/best.safetensors")["input_shape"]
    inputs = np.random.default_rng(0).random((3, *shape), np.float32)

    def outputs_and_metadata(file):
        session = runtime.InferenceSession(work.path / file, providers=["CPUExecutionProvider"])
        metadata = session.get_modelmeta().custom_metadata_map
        (outputs,) = session.run(["output"], {"input": inputs})
        return outputs, {key: json.loads(value) for key, value in metadata.items()}

    outputs, metadata = outputs_and_metadata("model.onnx")
    expected_outputs, expected_metadata = outputs_and_metadata("expected/model.onnx")
    assert_close(outputs, expected_outputs)
    assert_includes(metadata, expected_metadata)


def fingerprint(tensor):
    """Sums the values with a different factor for each, so that their order counts too."""
    return float((tensor.ravel() * np.cos(np.arange(tensor.size, dtype=np.float64))).sum())


def initial_weights(work, model, shape):
    """A step at a rate of zero changes only the statistics of batch norm, which are left out."""
    config = {
        "model": model,
        "data": {"format": "synthetic", "shape": shape, "classes": 7, "samples": 2, "val_fraction": 0},
        "train": {"epochs": 1, "batch_size": 2, "seed": 11},
        "optimizer": {"name": "sgd", "lr": 0},
    }
    run = work.train(config)
    weights = {name: tensor for name, tensor in run.weights.items() if name.endswith(("weight", "bias"))}
    shutil.rmtree(run.folder)  # a ResNet's takes hundreds of megabytes
    return weights


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", INITIAL_WEIGHTS)
def test_a_seed_gives_the_same_initial_weights(work, name):
    stored = INITIAL_WEIGHTS[name]
    weights = initial_weights(work, stored["model"], stored["input_shape"])
    assert weights.keys() == stored["tensors"].keys()
    for tensor_name, (shape, expected) in stored["tensors"].items():
        tensor = weights[tensor_name]
        assert list(tensor.shape) == shape, tensor_name
        assert abs(fingerprint(tensor) - expected) <= 1e-5 * np.linalg.norm(tensor), tensor_name


def test_a_host_program_compiles_unchanged_and_computes_the_same(work):
    stored = FORMAT_1 / "host"
    source_hash = hashlib.sha256((stored / "host.cpp").read_bytes()).hexdigest()
    assert source_hash.startswith("701ec1147df409b4"), "host.cpp stands for users' programs: undo the edit"
    host = work.spawn(BUILD / "format-1-host", stored)
    out, err = host.communicate(timeout=400)
    assert host.returncode == 0, err

    def parse(text):
        return {name: np.array(numbers, float) for name, *numbers in map(str.split, text.splitlines())}

    results = parse(out)
    for name, expected in parse((stored / "stdout.txt").read_text()).items():
        assert_close(results[name], expected, name)
    plan = read_json(work.path / "plan.json")
    plan["warnings"] = [warning for warning in plan["warnings"] if "CPU-only" not in warning]
    assert_includes(plan, read_json(stored / "plan.json"))
    for name in ("model.safetensors", "resumed.safetensors"):
        assert_same_weights_file(work.path / name, stored / "model.safetensors")
