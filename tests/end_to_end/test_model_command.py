"""`gputrain model`, against torchvision and against the files of a run."""

import pytest
from conftest import tiny

NORMED = {"layers": [{"conv": {"channels": 4, "kernel": 3}}, "batch_norm", "flatten", {"linear": "auto"}]}


def shapes_of(summary):
    return {tensor["name"]: tensor["shape"] for tensor in summary["tensors"]}


def shapes_without_counters(tensors):
    return {name: list(tensor.shape) for name, tensor in tensors.items() if "num_batches" not in name}


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50"])
def test_a_name_gives_the_published_model(work, torch, name):
    model = pytest.importorskip("torchvision", reason="needs torchvision").models.get_model(name).eval()
    outputs = {}
    for layer, module in model.named_modules():
        module.register_forward_hook(lambda _, __, y, layer=layer: outputs.update({layer: list(y.shape[1:])}))
    model(torch.zeros(1, 3, 224, 224))

    summary = work.command("model", name, "--json").json
    assert summary["parameters"] == summary["trainable"] == sum(p.numel() for p in model.parameters())
    assert shapes_of(summary) == shapes_without_counters(model.state_dict())
    ours = {layer["name"]: layer["output"] for layer in summary["layers"] if layer["name"] != "flatten"}
    # An image of one pixel is shown as a vector.
    assert ours == {layer: shape for layer, shape in outputs.items() if layer} | {
        "avgpool": [model.fc.in_features]
    }


def test_the_text_says_what_a_name_assumes(work):
    lines = work.command("model", "resnet18", "--set", "model.freeze=[layer4]").out.splitlines()
    rows = [" ".join(line.split()) for line in lines]
    assert "layer2.0.conv1 conv [128, 28, 28]" in rows
    assert "layer4.1.bn2.weight [512] frozen" in rows
    assert "11,689,512 parameters, of which 3,295,784 are trainable" in rows
    assert "assumes inputs of [3, 224, 224] and 1000 classes" in rows[-1]


def test_a_config_and_its_run_describe_the_saved_tensors(work):
    run = work.train(tiny(model=NORMED | {"freeze": ["0"]}))
    summary = work.command("model", "--config", "run.yaml", "--json").json
    assert shapes_of(summary) == shapes_without_counters(run.weights)
    assert (summary["parameters"], summary["trainable"]) == (40 + 8 + 51, 8 + 51)
    assert work.command("model", run.folder, "--json").json == summary | {"memory": None}
    of_file = work.command("model", run.folder / "model.safetensors", "--json").json
    assert (shapes_of(of_file), of_file["trainable"]) == (shapes_of(summary), summary["parameters"])


def test_a_wrong_name_to_freeze_still_shows_the_right_ones(work):
    out = work.command("model", "resnet18", "--set", "model.freeze=[layer5]").out
    assert "layer4.0.conv1.weight" in out
    assert "lists 'layer5', which no tensor's name starts with" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no model was given"),
        (["resnet19"], "neither a built-in model nor a file"),
        (["run.yaml"], "gputrain model --config run.yaml"),
        (["mlp", "--config", "run.yaml"], "excludes"),
        (["."], "has neither best.safetensors"),
        (["lenet", "--set", "data.shape=[1, 3, 3]"], "window does not fit"),
    ],
)
def test_bad_requests_name_the_cause(work, arguments, message):
    assert message in work.command("model", *arguments, code=2).err
