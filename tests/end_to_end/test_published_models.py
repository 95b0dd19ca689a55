"""The model families of timm and transformers, against those libraries."""

import json
import shutil

import numpy as np
import pytest
from conftest import assert_moved_alike, trained_state, with_random_norms
from pictures import Image, fill, photo
from running import resume


def save_timm(timm, torch, name, folder, size=32, **arguments):
    torch.manual_seed(0)
    model = with_random_norms(timm.create_model(name, num_classes=3, **arguments), torch)
    model.pretrained_cfg |= {"input_size": (3, size, size), "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
    labels = {"label_names": ["ant", "cat", "dog"]}
    timm.models._hub.save_for_hf(model, folder, labels, model_args=arguments, safe_serialization=True)
    return model


def save_transformers(transformers, torch, folder, **options):
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 24], "depths": [2, 1]}
    model = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(num_labels=3, **sizes, **options)
    )
    with_random_norms(model, torch).save_pretrained(folder)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)
    return model


def save_transformers_vit(transformers, torch, folder, **options):
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 72}
    config = transformers.ViTConfig(num_labels=3, image_size=32, patch_size=8, **sizes, **options)
    model = with_random_norms(transformers.ViTForImageClassification(config), torch)
    model.save_pretrained(folder)
    return model


SMALL_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2}


def logits_of(model, inputs):
    output = model(inputs)
    return getattr(output, "logits", output)


def load_published(name, timm, transformers):
    """Returns the model, and the function with which its library prepares a picture."""
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True)
        return model.eval(), timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return model.eval(), lambda image: processor(image, return_tensors="pt").pixel_values[0]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        "timm/efficientnet_b0.ra_in1k",
        "timm/convnext_tiny.fb_in1k",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
    ],
)
def test_a_published_model_gives_its_librarys_probabilities(work, torch, timm, transformers, model_hub, name):
    model, prepare = load_published(name, timm, transformers)
    files = [f"{i}.jpg" for i in range(3)]
    for seed, size in enumerate([(500, 375), (333, 500), (343, 256)]):
        photo(seed, *size).save(work.path / files[seed])
    inputs = torch.stack([prepare(Image.open(work.path / file)) for file in files])
    moments = ([0.5] * 3, [0.5] * 3) if "vit" in name else ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in moments)
    np.save(work.path / "x.npy", (255 * (inputs * std + mean)).round().byte().numpy())
    with torch.no_grad():
        expected = logits_of(model, inputs).softmax(1)
    for given, tolerance in (["x.npy"], 2e-4), (files, 0.01):
        work.command("predict", f"hf:{name}", *given, "--cpu", 1, "--output", "ours.npy")
        np.testing.assert_allclose(np.load(work.path / "ours.npy"), expected, atol=tolerance)


def write_photos(work):
    for index in range(6):
        (work.path / f"photos/{index % 3}").mkdir(parents=True, exist_ok=True)
        photo(index, 60, 50).save(work.path / f"photos/{index % 3}/{index}.png")


@pytest.mark.parametrize(("library", "size"), [("timm", 32), ("transformers", 32), ("transformers", 384)])
def test_an_export_is_resized_as_its_run_was(work, torch, timm, transformers, library, size):
    """32 / 0.9 is rounded up by the run, and would be rounded down by either library."""
    if library == "timm":
        save_timm(timm, torch, "resnet18", work.path / "start")
    else:
        save_transformers(transformers, torch, work.path / "start")
    write_photos(work)
    data = {"format": "images", "path": "photos", "val_fraction": 0, "crop_fraction": 0.9, "size": size}
    run = work.train({"model": {"from": "start"}, "data": data, "train": {"max_steps": 1}})
    work.command("export", run.folder, "--hf", "tuned")
    picture = Image.open(work.path / "photos/0/0.png")
    if library == "timm":
        model = timm.create_model(f"local-dir:{work.path / 'tuned'}", pretrained=True)
        inputs = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(picture)[None]
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(work.path / "tuned")
        processor = transformers.AutoImageProcessor.from_pretrained(work.path / "tuned")
        inputs = processor(picture, return_tensors="pt").pixel_values
    expected = logits_of(model.eval(), inputs).softmax(1).detach()
    for source in [run.folder, "tuned"] if size < 384 else [run.folder]:
        work.command("predict", source, "photos/0/0.png", "--cpu", 1, "--output", "ours.npy")
        np.testing.assert_allclose(np.load(work.path / "ours.npy"), expected, atol=2e-4)


def test_preprocessing_that_timm_lacks_is_not_exported(work, torch, timm):
    save_timm(timm, torch, "resnet18", work.path / "start")
    write_photos(work)
    config = {"model": {"from": "start"}, "train": {"max_steps": 1}}
    data = {"format": "images", "path": "photos", "val_fraction": 0}
    oblong = work.train(config | {"data": data | {"size": [24, 40], "crop_mode": "center"}})
    assert "an oblong" in work.command("export", oblong.folder, "--hf", "tuned", code=2).err
    for seed, file in enumerate(work.path.glob("photos/*/*.png")):
        Image.fromarray(np.random.default_rng(seed).integers(200, 3000, (40, 40), np.uint16)).save(file)
    deep = work.train(config | {"data": data})
    assert "over 8 bits" in work.command("export", deep.folder, "--hf", "tuned", code=2).err


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_an_export_with_several_labels_predicts_as_its_run(work, torch, timm, transformers, library):
    if library == "timm":
        save_timm(timm, torch, "resnet18", work.path / "start")
    else:
        save_transformers(transformers, torch, work.path / "start")
    draw = np.random.default_rng(0)
    inputs, labels = draw.integers(0, 256, (8, 3, 32, 32), np.uint8), draw.integers(0, 2, (8, 3))
    data = {"format": "npy", "train": work.arrays("a", inputs, labels.astype(np.float32)), "val_fraction": 0}
    run = work.train({"model": {"from": "start"}, "data": data, "train": {"max_steps": 1, "loss": "bce"}})
    work.command("export", run.folder, "--hf", "tuned")
    for source, output in (run.folder, "run.npy"), ("tuned", "tuned.npy"):
        work.command("predict", source, "a-x.npy", "--cpu", 1, "--output", output)
    np.testing.assert_allclose(np.load(work.path / "tuned.npy"), np.load(work.path / "run.npy"), atol=1e-6)
    if library == "timm":
        assert timm.create_model(f"local-dir:{work.path / 'tuned'}", pretrained=True).num_classes == 3


def assert_ten_steps_agree(work, torch, flags, model, sides=(48, 40)):
    """Rounding may decide a ReLU. The rate is low, so that this cannot make the two runs diverge."""
    inputs = np.random.default_rng(0).normal(size=(40, 3, *sides)).astype(np.float32)
    labels = np.arange(40) % 3
    config = {
        "model": {"from": "start"},
        "data": {
            "format": "npy",
            "train": work.arrays("a", inputs, labels),
            "val_fraction": 0,
            "normalize": "none",
        },
        "train": {"epochs": 2, "batch_size": 8, "shuffle": False, "precision": "fp32", "deterministic": True},
        "optimizer": {"name": "sgd", "lr": 1e-5, "momentum": 0.9},
        "output": {"log_every": 1},
    }
    run = work.train(config, *flags)
    start = {name: value.clone() for name, value in model.named_parameters()}
    optimizer, losses = torch.optim.SGD(model.train().parameters(), 1e-5, 0.9), []
    for first in 2 * list(range(0, 40, 8)):
        optimizer.zero_grad()
        x, y = (torch.from_numpy(array[first : first + 8]) for array in (inputs, labels))
        losses.append(torch.nn.functional.cross_entropy(logits_of(model, x), y))
        losses[-1].backward()
        optimizer.step()
    assert run.metrics("loss") == pytest.approx([loss.item() for loss in losses], rel=1e-3)
    assert_moved_alike(start, trained_state(model, run), model.state_dict(), 1e-2)


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["efficientnet_b0", "convnext_tiny", "convnext_atto", "resnet18"])
def test_ten_steps_agree_with_timm(work, torch, timm, ranks, name):
    flags = ranks(1)
    assert_ten_steps_agree(work, torch, flags, save_timm(timm, torch, name, work.path / "start"))


@pytest.mark.parametrize(
    "options",
    [{}, {"layer_type": "basic", "downsample_in_first_stage": True}, {"downsample_in_bottleneck": True}],
    ids=str,
)
def test_ten_steps_agree_with_transformers(work, torch, transformers, ranks, options):
    flags = ranks(1)
    assert_ten_steps_agree(
        work, torch, flags, save_transformers(transformers, torch, work.path / "start", **options)
    )


@pytest.mark.parametrize("arguments", [{}, {"qkv_bias": False, "mlp_ratio": 1.5, "num_heads": 2}], ids=str)
def test_ten_steps_agree_with_timms_vit(work, torch, timm, ranks, arguments):
    flags = ranks(1)
    model = save_timm(timm, torch, "vit_tiny_patch16_224", work.path / "start", **SMALL_VIT, **arguments)
    assert_ten_steps_agree(work, torch, flags, model, (32, 32))


@pytest.mark.parametrize("options", [{}, {"qkv_bias": False, "hidden_act": "gelu_new"}], ids=str)
def test_ten_steps_agree_with_transformers_vit(work, torch, transformers, ranks, options):
    flags = ranks(1)
    model = save_transformers_vit(transformers, torch, work.path / "start", **options)
    assert_ten_steps_agree(work, torch, flags, model, (32, 32))


@pytest.mark.unsanitized
def test_every_built_in_model_of_timm_has_its_tensors(work, torch, timm):
    listing = work.command("model", "nothing", code=2).err
    names = set(timm.list_models()) & set(listing.replace(",", " ").split())
    assert len(names) == 38
    for name in names:
        with torch.device("meta"):
            state = timm.create_model(name).state_dict()
        ours = {
            tensor["name"]: tensor["shape"]
            for tensor in work.command("model", name, "--json").json["tensors"]
        }
        assert ours == {key: list(value.shape) for key, value in state.items() if value.dim() > 0}, name


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["efficientnet_b0", "convnext_atto", "vit_tiny_patch16_224"])
def test_initial_weights_are_spread_as_in_timm(work, torch, timm, name):
    data = {"format": "synthetic", "shape": [3, 32, 32], "classes": 1000, "samples": 4, "val_fraction": 0}
    ours = work.train(
        {"model": name, "data": data, "train": {"max_steps": 1}, "optimizer": {"lr": 0}}
    ).weights
    torch.manual_seed(0)
    arguments = {"img_size": 32} if name.startswith("vit") else {}
    for key, theirs in timm.create_model(name, **arguments).named_parameters():
        assert np.linalg.norm(ours[key]) == pytest.approx(
            theirs.norm().item(), rel=4 / theirs.numel() ** 0.5
        ), key


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["efficientnet_b0", "convnext_tiny", "vit_tiny_patch16_224"])
def test_onnx_runtime_gives_timms_logits(work, torch, timm, name):
    runtime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")
    arguments = {"img_size": 64} if name.startswith("vit") else {}
    model = save_timm(timm, torch, name, work.path / "start", size=64, **arguments).eval()
    work.command("export", "start", "--onnx", "model.onnx")
    inputs = torch.rand(2, 3, 64, 64)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    ours = runtime.InferenceSession(work.path / "model.onnx").run(None, {"input": inputs.numpy()})[0]
    np.testing.assert_allclose(ours, model((inputs - mean) / std).detach(), atol=1e-4)


def test_a_source_supplies_what_the_config_leaves_out(work, torch, timm):
    model = save_timm(timm, torch, "convnext_atto", work.path / "start", size=40)
    fill(work.path / "pets", count=4)
    config = {
        "model": {"from": "start", "options": {"drop_path_rate": 0.2}},
        "data": {"format": "images", "path": "pets", "size": 32, "val_fraction": 0.25},
        "train": {"epochs": 1},
        "optimizer": {"lr": 0},
    }
    run = work.train(config)
    assert run.description["data"]["resize"] == {"size": 32, "crop_fraction": 40 / 45, "filter": "bicubic"}
    assert run.description["normalize"]["mean"] == [0.4, 0.5, 0.6]
    assert np.array_equal(run.weights["head.fc.weight"], model.head.fc.weight[1:].detach())
    shutil.rmtree(work.path / "start")
    longer = work.command("--resume", "--output", run.folder, "--cpu", 1, "--set", "train.epochs=2", "--json")
    assert longer.json["steps"] == 2
    again = work.train(
        config | {"model": {"from": str(run.folder)}, "data": {"format": "images", "path": "pets"}}
    )
    assert again.description["data"]["resize"] == run.description["data"]["resize"]
    assert resume(work, "--cpu", 1, folder=again.folder).json["status"] == "completed"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"architecture": "tf_efficientnet_b0"}, "the architecture tf_efficientnet_b0"),
        ({"architecture": "unet"}, "the architecture unet"),
        ({"model_args": {"output_stride": 8}}, "model_args"),
        ({"global_pool": "max"}, "global_pool"),
        ({"pretrained_cfg": {"crop_mode": "border"}}, "crop_mode"),
        ({"pretrained_cfg": {}}, "input_size"),
    ],
)
def test_a_setting_that_would_change_the_result_is_refused(work, torch, timm, change, words):
    save_timm(timm, torch, "convnext_atto", work.path / "start")
    file = work.path / "start/config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert words in work.command("model", "start", code=2).err


def test_weights_alone_keep_their_normalisation_whatever_else_is_unsupported(work, torch, timm):
    save_timm(timm, torch, "convnext_atto", work.path / "start")
    file = work.path / "start/config.json"
    file.write_text(file.read_text().replace('"center"', '"border"'))
    fill(work.path / "pets", count=4)
    config = {"data": {"format": "images", "path": "pets", "size": 32}, "train": {"epochs": 1}}
    assert "crop_mode" in work.train(config | {"model": {"from": "start"}}, code=2).err
    for source, mean in ("start", [0.4, 0.5, 0.6]), ("start/model.safetensors", [0.485, 0.456, 0.406]):
        run = work.train(config | {"model": {"name": "convnext_atto", "weights": source}})
        assert run.description["normalize"]["mean"] == mean


def test_a_vit_refuses_inputs_other_than_its_options_state(work):
    model = {"name": "vit_s16", "options": {"depth": 1, "embed_dim": 12, "img_size": 32}}
    config = {"model": model, "data": {"format": "synthetic", "shape": [3, 48, 48], "samples": 4}}
    assert "for inputs of [3, 32, 32], and the data has [3, 48, 48]" in work.train(config, code=2).err
