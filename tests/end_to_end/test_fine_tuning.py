"""Starting from published weights, and holding some of them."""

import numpy as np
import pytest
from conftest import relative_l2, tiny
from pictures import centre_crop, config_for, fill
from running import resume


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_timms_weights_give_pytorchs_logits(work, torch, model_hub, name):
    from huggingface_hub import hf_hub_download
    from pictures import photo
    from safetensors.torch import load_file
    from torchvision import models

    file = hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
    images = np.stack([centre_crop(photo(seed, 300, 260), 224).transpose(2, 0, 1) for seed in range(2)])
    data = {"format": "npy", "train": work.arrays("a", images, [0, 1]), "classes": 1000, "val_fraction": 0}
    model = {
        "name": name,
        "weights": file,
        "freeze": ["conv1", "bn1", "layer1", "layer2", "layer3", "layer4"],
    }
    run = work.train(tiny(model=model, data=data, train={"batch_size": 2, "epochs": 1}, optimizer={"lr": 0}))
    work.command("predict", run.folder, "a-x.npy", "--cpu", 1, "--output", "ours.npy")

    reference = models.get_model(name).eval()
    reference.load_state_dict(load_file(file))
    mean, std = (torch.tensor(v).view(3, 1, 1) for v in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    with torch.no_grad():
        expected = reference((torch.from_numpy(images) / 255 - mean) / std).log_softmax(1)
    np.testing.assert_allclose(np.log(np.load(work.path / "ours.npy")), expected, atol=2e-4)


@pytest.mark.parametrize(
    "dtype",
    ["bfloat16", *(pytest.param(name, marks=pytest.mark.unsanitized) for name in ("float16", "float32"))],
)
def test_a_head_of_another_size_is_replaced(work, torch, dtype):
    from safetensors.torch import save_file
    from torchvision import models

    state = models.resnet18().to(getattr(torch, dtype)).state_dict()
    save_file(state, work.path / "start.safetensors")
    config = config_for(fill(work.path / "pets"), size=32)
    config["model"] = {
        "name": "resnet18",
        "weights": "start.safetensors",
        "freeze": ["conv1", "bn1", "layer1", "layer2", "layer3"],
    }
    run = work.train(config, "--set", "train.max_steps=1")
    assert "layer fc has 1000 outputs in model.weights and 2 here" in run.err
    weights = run.weights
    for name, value in state.items():
        if "num_batches" not in name and not name.startswith("fc"):
            assert np.array_equal(weights[name], value.float()) != name.startswith("layer4"), name


BLOCK = [{"conv": {"channels": 8, "kernel": 3, "padding": 1}}, "batch_norm", "relu"]
LAYERS = [
    *BLOCK,
    *BLOCK,
    {"max_pool": 2},
    {"residual": BLOCK[:2]},
    "relu",
    "flatten",
    {"linear": 2000},
    "tanh",
    {"linear": 1100},
    {"linear": 3},
]


@pytest.mark.parametrize(
    "frozen", [["0", "1", "3", "4"], ["3", "4", "7", "12"], ["0.weight", "4.bias", "13"]], ids=" ".join
)
def test_frozen_layers_train_as_in_pytorch(work, torch, ranks, frozen):
    import oracle
    from safetensors.torch import save_file

    inputs, labels = np.random.default_rng(0).normal(size=(12, 3, 6, 6)).astype(np.float32), np.arange(12) % 3
    model = oracle.Builder().sequence(LAYERS, torch.from_numpy(inputs))
    for name, value in model.state_dict().items():
        value += 0.3 if "running" in name or name in ("1.bias", "4.bias", "7.1.bias") else 0
    save_file(model.state_dict(), work.path / "start.safetensors")
    config = tiny(
        model={"layers": LAYERS, "weights": "start.safetensors", "freeze": frozen},
        data={
            "format": "npy",
            "train": work.arrays("a", inputs, labels),
            "val_fraction": 0,
            "normalize": "none",
        },
        train={"epochs": 3, "precision": "fp32"},
        optimizer={"name": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.1, "clip_norm": 2},
    )
    ours = work.train(config, *ranks(1)).weights

    for name, part in [*model.train().named_modules(), *model.named_parameters()]:
        if name in frozen:
            part.requires_grad_(False)
            getattr(part, "eval", lambda: None)()
    optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9, weight_decay=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            model(torch.from_numpy(inputs)), torch.from_numpy(labels)
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2)
        optimizer.step()
    for name, expected in model.state_dict().items():
        assert "num_batches" in name or relative_l2(ours[name], expected.numpy()) < 1e-4, name


def test_ranks_agree_with_a_long_frozen_stretch(work, ranks):
    config = tiny(
        model={"layers": LAYERS, "freeze": ["0", "1", "4", "7", "12"]},
        train={"precision": "fp32"},
        optimizer={"name": "sgd", "lr": 0.1},
    )
    split = work.train(config, *ranks(2), "--set", "train.accumulate=2").weights
    assert all(
        np.allclose(split[name], whole, atol=1e-5)
        for name, whole in work.train(config, *ranks(1)).weights.items()
    )


@pytest.mark.parametrize(
    ("frozen", "message"), [(["1", "3"], "nothing to learn"), (["2"], "no tensor's name starts with")]
)
def test_a_freeze_that_makes_no_sense_is_refused(work, frozen, message):
    assert message in work.train(tiny(), "--set", f"model.freeze={frozen}", code=2).err


def start_from(run, config):
    """Changes the config to start from a run folder, and to leave the weights as it finds them."""
    config["model"]["weights"] = str(run.folder)
    config["optimizer"] = {"lr": 0}
    return config


@pytest.mark.parametrize("classes", [["cat", "dog", "eel"], ["dog", "ant"], ["bee", "cat", "dog", "eel"]])
def test_classes_keep_their_rows_by_name(work, ranks, classes):
    known = ["ant", "cat", "dog"]
    base = work.train(config_for(fill(work.path / "old", known), val_fraction=0))
    run = work.train(start_from(base, config_for(fill(work.path / "new", classes))), *ranks(2))
    for tensor in ("3.weight", "3.bias"):
        for name, row in zip(sorted(classes), run.weights[tensor], strict=True):
            sources = [
                old
                for old, old_row in zip(known, base.weights[tensor], strict=True)
                if np.array_equal(row, old_row)
            ]
            assert sources == [name] * (name in known)


@pytest.mark.parametrize(("folders", "kept"), [(12, True), (10, False), (13, False)])
def test_folders_named_by_number_take_unnamed_outputs_only_if_they_are_as_many(work, folders, kept):
    config = config_for(fill(work.path / "new", [str(number) for number in range(folders)]), val_fraction=0)
    shape = work.train(config).description["input_shape"]
    base = work.train(
        config | {"data": {"format": "synthetic", "shape": shape, "classes": 12, "samples": 48}}
    )
    run = work.train(start_from(base, config))
    numbers = [int(name) for name in run.description["data"]["class_names"]]
    assert ("starts afresh" in run.err) != kept
    for number, bias in zip(numbers, run.weights["3.bias"], strict=True):
        assert (number < 12 and bias == base.weights["3.bias"][number]) == kept


def table_config(work, towns, target="y", loss="cross_entropy"):
    rows = [f"{towns[i % len(towns)]},{i % 7},k{i % len(towns)},{i % 7 * 10},{i % 5}\n" for i in range(120)]
    (work.path / "table.csv").write_text("town,x,y,price,debt\n" + "".join(rows))
    data = {
        "format": "csv",
        "train": "table.csv",
        "target": target,
        "ignore": ["y", "price", "debt"],
        "val_fraction": 0,
    }
    layers = ["batch_norm", {"linear": 16}, "relu", {"linear": "auto"}]
    return tiny(
        model={"layers": layers}, data=data, train={"epochs": 15, "loss": loss}, optimizer={"lr": 0.05}
    )


def test_new_categories_are_learned_and_old_ones_kept(work):
    base = work.train(table_config(work, ["north", "south"]))
    config = table_config(work, ["north", "south", "west", "east"])
    weight = work.train(start_from(base, config)).weights["1.weight"]
    assert np.array_equal(weight[:, [0, 1, 4]], base.weights["1.weight"])
    assert not weight[:, 2:4].any()
    run = work.train(config, "--set", "optimizer.lr=0.05")
    assert work.command("eval", run.folder, "--data", "table.csv", "--cpu", 1, "--json").json["accuracy"] == 1


def test_targets_keep_their_rows_and_units_by_name(work):
    base = work.train(table_config(work, ["north", "south"], ["price", "debt"], "mse"))
    run = work.train(start_from(base, table_config(work, ["north", "south"], ["debt", "price"], "l1")))
    assert np.array_equal(run.weights["3.weight"], base.weights["3.weight"][::-1])
    assert run.description["normalize_targets"]["mean"] == base.description["normalize_targets"]["mean"][::-1]
    assert "starts afresh" in work.train(start_from(base, table_config(work, ["north", "south"]))).err


@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod."])
def test_a_wrapped_half_precision_backbone_loads(work, torch, prefix):
    from safetensors.torch import save_file

    state = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.BatchNorm2d(4)).state_dict()
    state["1.num_batches_tracked"] += 7
    save_file({prefix + name: value.half() for name, value in state.items()}, work.path / "start.safetensors")
    layers = [{"conv": {"channels": 4, "kernel": 3}}, "batch_norm", "flatten", {"linear": "auto"}]
    run = work.train(tiny(model={"layers": layers, "weights": "start.safetensors", "freeze": ["0", "1"]}))
    assert "no layer 3, so it starts afresh" in run.err
    assert np.array_equal(run.weights["0.weight"], state["0.weight"].half().float())
    assert run.weights["1.num_batches_tracked"] == 7


def test_weights_that_do_not_fit_show_their_own_names(work):
    other = work.train(tiny())
    err = work.train(
        tiny(model={"name": "resnet18", "weights": str(other.folder)}, data={"shape": [3, 32, 32]}), code=2
    ).err
    assert "1.bias, 1.weight, 3.bias and 3.weight are not in the model" in err


def test_a_norm_counts_its_batches_across_resumes_and_runs(work):
    config = tiny(model={"layers": ["batch_norm", "flatten", {"linear": "auto"}]}, train={"accumulate": 2})
    run = work.train(config)
    assert run.weights["0.num_batches_tracked"] == 24
    resume(work, "--cpu", 1, "--set", "train.epochs=3", "--set", "train.accumulate=1", folder=run.folder)
    assert run.weights["0.num_batches_tracked"] == 30
    config["model"]["weights"] = str(run.folder / "model.safetensors")
    assert work.train(config).weights["0.num_batches_tracked"] == 54


@pytest.mark.parametrize("statistic", ["running_mean", "running_var"])
def test_freezing_one_statistic_holds_both(work, statistic):
    model = {"layers": ["batch_norm", "flatten", {"linear": "auto"}], "freeze": [f"0.{statistic}"]}
    weights = work.train(tiny(model=model)).weights
    assert (weights["0.running_mean"], weights["0.running_var"]) == (0, 1)
    assert weights["0.weight"] != 1
