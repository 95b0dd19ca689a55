"""In fewer than 32 bits, each op case may be at most twice as far from the exact result as PyTorch is."""

import copy
import json
import subprocess

import numpy as np
import pytest
import yaml
from conftest import BUILD, relative_l2

# An error of this size is the rounding of fp32, in which both sides sum.
FLOOR = 1e-5


def results_of(model, stored, dtype):
    model = copy.deepcopy(model).to("cuda", dtype)
    x = stored["input"].cuda()
    x = x.to(dtype).requires_grad_() if x.is_floating_point() else x
    y = model(x)
    y.backward(stored["doutput"].to(y).view_as(y))
    gradients = {f"gradient/{name}": value.grad for name, value in model.named_parameters()}
    return {"output": y.detach(), "dinput": x.grad} | gradients


def errors_of(results, exact, names):
    """Returns the errors of the output, the input's gradient, and the parameters' gradients."""
    errors = {
        name: relative_l2(*(values[name].double().cpu().numpy().ravel() for values in (results, exact)))
        for name in names
    }
    # A gradient may have very few values, whose error is left to chance, so the mean over all is compared.
    of_parameters = [error for name, error in errors.items() if name.startswith("gradient/")]
    return np.array([errors["output"], errors.get("dinput", 0), np.mean(of_parameters or [0])])


def load_case(file):
    """Returns the case as a model, and its tensors in PyTorch's order."""
    import oracle
    from safetensors import safe_open

    with safe_open(file, "pt") as opened:
        stored, metadata = {name: opened.get_tensor(name) for name in opened.keys()}, opened.metadata()  # noqa: SIM118
    for name in stored.keys() & {"input", "dinput", "output", "doutput"}:
        stored[name] = stored[name].movedim(-1, 1).contiguous()
    if stored["input"][0, 0].numel() == 1:
        stored["input"] = stored["input"].flatten(1)
    builder = oracle.Builder(int(metadata["vocabulary"]), int(metadata["end_token"]))
    if builder.tokens.vocabulary:
        stored["input"] = stored["input"].flatten(1).long()
    model = builder.sequence(yaml.safe_load(f"[{metadata['layers']}]"), stored["input"][:2]).train()
    builder.keys[:] = range(len(stored["input"]))
    model.load_state_dict({name[7:]: value for name, value in stored.items() if name.startswith("weight/")})
    frozen = json.loads(metadata["frozen"])
    for name, module in model.named_modules():
        if name in frozen:
            module.eval()
    for name, value in model.named_parameters():
        if any(f"{name}.".startswith(f"{prefix}.") for prefix in frozen):
            value.requires_grad_(False)
    return model, stored


@pytest.mark.parametrize("precision", ["bf16", "fp16", "tf32"])
def test_no_op_has_more_than_twice_pytorchs_error(work, gpu, torch, precision):
    pytest.importorskip("torchvision", reason="needs torchvision")
    subprocess.run([BUILD / "dump-ops", precision, work.path], check=True)
    # tf32 has the precision of fp16, and PyTorch would use it only for some shapes.
    dtype = torch.bfloat16 if precision == "bf16" else torch.float16
    too_far = {}
    for file in (files := sorted(work.path.iterdir())):
        model, stored = load_case(file)
        exact = results_of(model, stored, torch.float64)
        names = {name for name, value in exact.items() if value is not None}
        assert names <= stored.keys(), file.name
        ours, theirs = (errors_of(each, exact, names) for each in (stored, results_of(model, stored, dtype)))
        if not all(ours <= 2 * theirs + FLOOR):
            too_far[file.name] = f"ours {ours}, PyTorch's {theirs}"
    assert len(files) > 90
    assert not too_far, "\n".join(map(str, too_far.items()))
