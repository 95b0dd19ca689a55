"""Packed rows give the loss and the gradients that transformers gives each example alone."""

import copy

import numpy as np
import pytest
from conftest import relative_l2, trained_state, with_random_norms

CONTEXT, END, UNLEARNED = 384, 2, 1
SHAPE = {"vocab_size": 4104, "hidden_size": 128, "intermediate_size": 272, "num_hidden_layers": 2}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.05}
FAMILIES = {
    "llama": SHAPE | {"head_dim": 64, "tie_word_embeddings": True},
    "qwen2": SHAPE,
    "qwen3": SHAPE | {"head_dim": 128},
    "mistral": SHAPE | {"sliding_window": 50},
}


def packed_tokens():
    """The rows: examples of one token, no learned token, only an answer, and four of ordinary examples."""
    rng = np.random.default_rng(0)

    def example(prompt, answer):
        return [UNLEARNED] * prompt + [*rng.integers(3, SHAPE["vocab_size"], answer), END]

    tokens = ([END] * 40 + example(0, 1) * 20 + example(5, CONTEXT))[:CONTEXT]
    tokens += [UNLEARNED] * (CONTEXT + 1) + example(0, CONTEXT - 1)
    while len(tokens) <= 7 * CONTEXT:
        tokens += example(*rng.integers(1, 130, 2))
    return np.array(tokens[: 7 * CONTEXT + 1])


def losses_and_gradients(torch, model, tokens):
    windows = torch.from_numpy(tokens).unfold(0, CONTEXT + 1, CONTEXT)
    logits = [
        model(example[None]).logits[0].float()
        for row in windows[:, :-1]
        for example in row.tensor_split([i + 1 for i, token in enumerate(row[:-1]) if token == END])
    ]
    labels = windows[:, 1:].flatten()
    losses = torch.nn.functional.cross_entropy(torch.cat(logits), labels, reduction="none")[
        labels != UNLEARNED
    ]
    losses.mean().backward()
    return losses.detach().numpy(), {
        name: value.grad.float().numpy() for name, value in model.named_parameters()
    }


@pytest.mark.unsanitized
@pytest.mark.parametrize("family", FAMILIES)
def test_packed_examples_match_transformers_within_twice_its_error(work, torch, transformers, ranks, family):
    splits = [ranks(1), [*ranks(2), "--set", "devices.shares=[5, 2]", "--set", "train.accumulate=2"]]
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family])
    model = with_random_norms(transformers.AutoModelForCausalLM.from_config(config), torch)
    model.load_state_dict({name: value.bfloat16() for name, value in model.state_dict().items()})
    model.save_pretrained(work.path / "start")
    np.save(work.path / "tokens.npy", tokens := packed_tokens())
    losses, gradients = losses_and_gradients(torch, copy.deepcopy(model), tokens)
    if on_gpu := "--gpus" in splits[0]:
        rounded = transformers.AutoModelForCausalLM.from_pretrained(work.path / "start", dtype=torch.bfloat16)
        their_losses, theirs = losses_and_gradients(torch, rounded, tokens)
        # The tokens' errors may cancel by chance, so the standard error of their mean counts too.
        errors = their_losses - losses
        loss_bound = 2 * (abs(errors.mean()) + errors.std() / len(errors) ** 0.5)
        bounds = {name: 2 * relative_l2(theirs[name], exact) for name, exact in gradients.items()}
    else:
        loss_bound, bounds = 1e-5 * losses.mean(), dict.fromkeys(gradients, 1e-4)

    data = {"format": "tokens", "train": "tokens.npy", "context": CONTEXT, "val_fraction": 0}
    job = {
        "model": {"from": "start"},
        "data": data | {"end_token": END, "ignore_label": UNLEARNED},
        "train": {"max_steps": 1, "batch_size": 7, "precision": "bf16" if on_gpu else "fp32"},
        # Plain SGD moves the weights by the gradient times the rate.
        "optimizer": {"name": "sgd", "lr": 64, "momentum": 0, "weight_decay": 0},
        "schedule": "constant",
        "output": {"log_every": 1},
    }
    for flags in splits:
        run = work.train(job, *flags)
        assert run.metrics("loss") == [pytest.approx(losses.mean(), abs=loss_bound)]
        moved = trained_state(model, run)
        for name, start in model.named_parameters():
            ours = (start - moved[name]).detach().numpy() / 64
            assert relative_l2(ours, gradients[name]) <= bounds[name], name
