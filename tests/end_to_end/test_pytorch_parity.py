"""Ten steps in fp32 from the same weights and batches, here and in PyTorch."""

import gzip
import os
import sys

import numpy as np
import pytest
import yaml
from conftest import ROOT, relative_l2

SAMPLES = 30
SGD = "optimizer: {name: sgd, lr: 0.05}"

# name: (input shape, kind of target, target shape, config)
CASES = {
    "activations": ((12,), "labels", (), f"""
        layers: [linear: 16, relu, linear: 15, gelu, linear: 14, silu, linear: {{features: 9, bias: false}},
                 tanh, linear: 8, sigmoid, linear: 4]
        {SGD}"""),
    "convolutions": ((3, 13, 11), "labels", (), f"""
        layers:
          - conv: {{channels: 8, kernel: 3, padding: 1}}
          - relu
          - conv: {{channels: 12, kernel: [3, 2], stride: 2, padding: [1, 0], groups: 4}}
          - tanh
          - conv: {{channels: 5, kernel: 3, dilation: 2, padding: 2, bias: false}}
          - flatten
          - linear: 4
        {SGD}"""),
    "modern_blocks": ((3, 9, 10), "labels", (), f"""
        layers:
          - conv: {{channels: 12, kernel: 2}}
          - layer_norm
          - residual:
              - conv: {{channels: 12, kernel: 5, padding: 2, groups: 12}}
              - silu
              - squeeze_excite: 0.25
              - drop_path: 0.3
          - flatten
          - layer_norm: {{eps: 0.01}}
          - linear: 4
        {SGD}"""),
    "pools_and_norms": ((2, 12, 12), "labels", (), f"""
        layers:
          - conv: {{channels: 8, kernel: 3, padding: 1, bias: false}}
          - batch_norm
          - relu
          - max_pool: {{kernel: 3, stride: 2, padding: 1}}
          - conv: {{channels: 6, kernel: 1}}
          - avg_pool: {{kernel: 3, stride: 1, padding: 1}}
          - max_pool: 2
          - flatten
          - linear: {{features: 7, bias: false}}
          - silu
          - batch_norm: {{eps: 0.001, momentum: 0.3}}
          - linear: 4
        {SGD}"""),
    "group_norm_and_leaky_relu": ((3, 26, 23), "labels", (), """
        layers:
          - group_norm: 1
          - conv: {channels: 16, kernel: 3, padding: 1}
          - group_norm: 4
          - leaky_relu
          - conv: {channels: 6, kernel: 5, stride: 5}
          - leaky_relu: 0.2
          - flatten
          - group_norm: {groups: 5, eps: 0.01}
          - leaky_relu: {negative_slope: -0.3}
          - linear: 4
        optimizer: {name: sgd, lr: 0.02, weight_decay: 0.1, groups: [{match: [norm], weight_decay: 0}]}"""),
    "residuals_with_adamw": ((3, 8, 8), "labels", (), """
        layers:
          - conv: {channels: 8, kernel: 3, padding: 1, bias: false}
          - batch_norm
          - gelu
          - residual: [conv: {channels: 8, kernel: 3, padding: 1, bias: false}, batch_norm]
          - relu
          - residual:
              layers: [conv: {channels: 16, kernel: 3, stride: 2, padding: 1, bias: false}, batch_norm]
              shortcut: [conv: {channels: 16, kernel: 1, stride: 2, bias: false}, batch_norm]
          - relu
          - global_avg_pool
          - flatten
          - linear: 4
        optimizer:
          {name: adamw, lr: 0.003, weight_decay: 0.1, betas: [0.8, 0.99], eps: 1.0e-6,
           groups: [{match: ["9"], lr_scale: 3}, {match: [bias, norm], weight_decay: 0}]}
        schedule: {name: cosine, warmup_epochs: 1}"""),
    "patches_and_transformers": ((3, 12, 8), "labels", (), f"""
        layers:
          - patches: {{size: 4, width: 24}}
          - repeat: {{times: 2, layers: [transformer: 3]}}
          - residual: [rms_norm, attention: {{heads: 4, kv_heads: 2, causal: true, rotary: true}}]
          - residual: [mlp: {{hidden: 10, activation: silu, gated: true, bias: false}}]
          - linear: 9
          - global_avg_pool
          - linear: 4
        {SGD}"""),
    "dropout_and_augmentation": ((3, 7, 6), "labels", (), """
        layers: [conv: {channels: 4, kernel: 3}, dropout: 0.25, flatten, linear: 9, dropout: 0.5, linear: 4]
        data: {augment: {flip: true, pad_crop: 2, cutout: 3}}
        train: {label_smoothing: 0.1, class_weights: {0: 3, 2: 0.5}, seed: 7}
        optimizer: {name: sgd, lr: 0.05, momentum: 0.9, nesterov: true, weight_decay: 0.01, clip_norm: 0.8}
        schedule: {name: linear, warmup_steps: 2}"""),
    "accumulated_adamw": ((9,), "labels", (), """
        layers: [linear: 8, tanh, linear: 4]
        train: {accumulate: 3, class_weights: balanced}
        optimizer: {name: adamw, lr: 0.01, clip_norm: 0.3}
        schedule: {name: step, milestones: [1, 2], gamma: 0.5}"""),
    "label_per_pixel": ((3, 8, 6), "labels", (8, 6), """
        layers:
          - conv: {channels: 8, kernel: 3, padding: 1}
          - concat: [max_pool: 2, conv: {channels: 5, kernel: 3, padding: 1}, gelu, upsample: 2]
          - conv: {channels: 4, kernel: 1}
        data: {augment: {flip: true, pad_crop: 1}}
        train: {label_smoothing: 0.05, class_weights: balanced}
        optimizer: {name: sgd, lr: 0.1, momentum: 0.8}"""),
    "dice_and_upsampling": ((3, 18, 18), "labels", (18, 18), """
        layers:
          - conv: {channels: 8, kernel: 3, stride: 3}
          - concat: [avg_pool: 3, upsample: {factor: 3, mode: bilinear}]
          - conv_transpose: {channels: 4, kernel: 4, stride: 3, padding: 1, output_padding: 1}
        data: {augment: {pad_crop: 2}}
        train: {loss: dice, accumulate: 3}
        optimizer: {name: sgd, lr: 0.5}
        schedule: {name: linear, final: 0.3}"""),
    "pos_weight": ((9,), "fractions", (3,), f"""
        layers: [linear: 3]
        train: {{loss: bce, pos_weight: [0.5, 1, 7]}}
        {SGD}"""),
    "balanced_pos_weight": ((9,), "fractions", (3,), f"""
        layers: [linear: 3]
        train: {{loss: bce, pos_weight: balanced}}
        {SGD}"""),
    "probabilities": ((9,), "probabilities", (4,), f"""
        layers: [linear: 4]
        train: {{label_smoothing: 0.1, class_weights: {{1: 2}}}}
        {SGD}"""),
    "bce": ((9,), "fractions", (3,), f"""
        layers: [linear: 8, relu, linear: 3]
        train: {{loss: bce}}
        {SGD}"""),
    "mse_of_images": ((2, 6, 5), "values", (3, 6, 5), f"""
        layers: [conv: {{channels: 3, kernel: 3, padding: 1}}]
        data: {{augment: {{flip: true, pad_crop: 1, cutout: 2}}}}
        train: {{loss: mse}}
        {SGD}"""),
    "l1_of_images_from_a_vector": ((9,), "values", (2, 3, 2), f"""
        layers: [linear: 12]
        train: {{loss: l1}}
        {SGD}"""),
    "huber": ((9,), "values", (3,), f"""
        layers: [linear: 8, relu, linear: 3]
        train: {{loss: huber}}
        {SGD}"""),
}  # fmt: skip


def make_arrays(input_shape, kind, target_shape):
    random = np.random.default_rng(0)
    shape = (SAMPLES, *input_shape)
    is_colour_image = input_shape[0] == 3
    inputs = random.integers(0, 256, shape, np.uint8) if is_colour_image else random.normal(1, 2, shape)
    targets = {
        "labels": lambda shape: random.integers(0, 4, shape),
        "probabilities": lambda shape: random.dirichlet(np.ones(shape[1]), SAMPLES).astype(np.float32),
        "fractions": lambda shape: random.random(shape, np.float32),
        "values": lambda shape: random.normal(5, 3, shape).astype(np.float32),
    }[kind]((SAMPLES, *target_shape))
    return inputs if is_colour_image else inputs.astype(np.float32), targets


def assert_trains_alike(work, flags, model, keys, config, inputs, targets):
    import oracle
    from safetensors.torch import load_file, save_file

    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    save_file(start, work.path / "start.safetensors")
    files = work.arrays("all", inputs, targets)
    config["model"]["weights"] = "start.safetensors"
    config["data"] = config.get("data", {}) | {"format": "npy", "train": files, "val": files}
    config["train"] = {"batch_size": 8, "max_steps": 10, "precision": "fp32"} | config.get("train", {})
    config["output"] = {"log_every": 1}

    ours = work.train(config, *flags)
    theirs = oracle.train(model, keys, config, inputs, targets)

    assert ours.metrics("loss") == pytest.approx(theirs.losses, rel=1e-4)
    assert ours.metrics("lr") == pytest.approx(theirs.rates, rel=1e-6)
    assert ours.json["val_loss"] == pytest.approx(theirs.val_loss, rel=1e-4)
    weights = load_file(ours.folder / "model.safetensors")
    for name, expected in model.state_dict().items():
        error = relative_l2((weights[name] - start[name]).numpy(), (expected - start[name]).numpy())
        assert error < 1e-3, name
    model.load_state_dict(weights, strict=True)
    return ours, theirs


@pytest.mark.parametrize("case", CASES)
def test_layers_losses_and_optimizers(work, torch, ranks, case):
    import oracle

    *shapes, text = CASES[case]
    inputs, targets = make_arrays(*shapes)
    config = yaml.safe_load(text)
    config["model"] = {"layers": config.pop("layers")}
    builder = oracle.Builder()
    model = builder.sequence(config["model"]["layers"], torch.zeros(2, *shapes[0]))

    ours, theirs = assert_trains_alike(work, ranks(1), model, builder.keys, config, inputs, targets)

    if shapes[1] == "labels":
        hits = theirs.val_output.argmax(1).numpy() == targets
        assert ours.json["val_accuracy"] == pytest.approx(hits.mean())
        recalls = [hits[targets == label].mean() for label in np.unique(targets)]
        assert ours.json["val_balanced_accuracy"] == pytest.approx(np.mean(recalls))
    if shapes[1] == "fractions":
        hits = (theirs.val_output.numpy() > 0) == (targets > 0.5)
        assert ours.json["val_accuracy"] == pytest.approx(hits.mean())


def peer_model(name):
    sys.path.insert(0, str(ROOT / "bench"))
    if name in ("resnet18", "resnet34", "resnet50"):
        pytest.importorskip("torchvision", reason="needs torchvision")
    from torch_peer import build

    return build(name)


@pytest.mark.parametrize("name", ["mlp", "lenet", "resnet9", "resnet18", "resnet34", "resnet50"])
@pytest.mark.unsanitized
def test_built_in_models_are_those_of_the_peer(work, torch, ranks, name):
    """From our initial weights, PyTorch must get our first loss, and have drawn much the same."""
    from safetensors.torch import load_file

    shape, classes = ((1, 28, 28), 10) if name in ("mlp", "lenet", "resnet9") else ((3, 64, 64), 1000)
    inputs = np.random.default_rng(0).normal(size=(6, *shape)).astype(np.float32)
    labels = np.arange(6)
    files = work.arrays("all", inputs, labels)
    data = {"format": "npy", "train": files, "val": files, "classes": classes, "normalize": "none"}
    train = {"epochs": 1, "batch_size": 6, "precision": "fp32", "deterministic": True}
    ours = work.train({"model": name, "data": data, "train": train, "optimizer": {"lr": 0}}, *ranks(1))

    model = peer_model(name)
    weights = load_file(ours.folder / "model.safetensors")
    for key, theirs in model.named_parameters():
        slack = 4 / theirs.numel() ** 0.5
        assert weights[key].norm().item() == pytest.approx(theirs.norm().item(), rel=slack), key
    model.load_state_dict(weights, strict=True)
    for mode, figure in ((model.eval, "val_loss"), (model.train, "train_loss")):
        loss = torch.nn.functional.cross_entropy(mode()(torch.from_numpy(inputs)), torch.from_numpy(labels))
        assert ours.json[figure] == pytest.approx(loss.item(), rel=1e-4)


def fashion_run(work, fashion, name, flags):
    return work.train(ROOT / f"configs/fashion-{name}.yaml", "--set", f"data.path={fashion}", *flags)


def accuracy_in_pytorch(torch, fashion, name, run):
    from safetensors.torch import load_file

    def read(file, header):
        return torch.tensor(np.frombuffer(gzip.decompress((fashion / file).read_bytes())[header:], np.uint8))

    torch.set_num_threads(min(16, len(os.sched_getaffinity(0))))
    images = (read("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255 - 0.2860) / 0.3530
    model = peer_model(name).eval()
    model.load_state_dict(load_file(run.folder / "model.safetensors"), strict=True)
    with torch.no_grad():
        guesses = torch.cat([model(batch).argmax(1) for batch in images.split(100)])
    return (guesses == read("t10k-labels-idx1-ubyte.gz", 8)).float().mean().item()


@pytest.mark.unsanitized
def test_the_cpu_learns_fashion_mnist(work, torch, fashion):
    run = fashion_run(work, fashion, "mlp", [])
    assert run.json["val_accuracy"] >= 0.890
    assert run.json["val_samples"] == 10000
    assert accuracy_in_pytorch(torch, fashion, "mlp", run) == pytest.approx(
        run.json["val_accuracy"], abs=2e-4
    )


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize(("name", "least"), [("mlp", 0.890), ("lenet", 0.918), ("resnet9", 0.943)])
def test_a_gpu_learns_fashion_mnist(work, gpu, torch, fashion, name, least, precision):
    run = fashion_run(work, fashion, name, ["--gpus", gpu["uuid"], "--set", f"train.precision={precision}"])
    theirs = accuracy_in_pytorch(torch, fashion, name, run)
    print(f"{name} {run.json['precision']}: ours {run.json['val_accuracy']}, in PyTorch {theirs:.4f}")
    assert run.json["val_accuracy"] >= least
    assert theirs == pytest.approx(run.json["val_accuracy"], abs=1e-3)  # ours was scored in 16 bits
