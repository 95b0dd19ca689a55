#!/usr/bin/env python3
"""Train the recipe of configs/bytes-gpt2.yaml with transformers' GPT-2 and print one JSON line."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
import transformers
import yaml
from torch_fashion import lr_factor

RECIPE = yaml.safe_load((Path(__file__).resolve().parents[1] / "configs/bytes-gpt2.yaml").read_text())


def loss_of(model: torch.nn.Module, windows: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cuda", torch.bfloat16):
        logits = model(windows[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    options, train, adamw = RECIPE["model"]["options"], RECIPE["train"], RECIPE["optimizer"]
    context, batch, steps = options["n_positions"], train["batch_size"], train["max_steps"]

    torch.manual_seed(args.seed)
    windows = torch.from_numpy(np.fromfile(args.text, np.uint8)).cuda().long().unfold(0, context + 1, context)
    kept = len(windows) - round(len(windows) * RECIPE["data"]["val_fraction"])
    config = transformers.GPT2Config(vocab_size=256, embd_pdrop=0, attn_pdrop=0, resid_pdrop=0, **options)
    model = transformers.GPT2LMHeadModel(config).cuda()
    optimizer = torch.optim.AdamW(
        model.parameters(), adamw["lr"], adamw["betas"], weight_decay=adamw["weight_decay"], fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: lr_factor(step, RECIPE["schedule"]["warmup_steps"], steps)
    )
    for step in range(steps):
        place = step % (kept // batch)
        if place == 0:
            order = torch.randperm(kept, device="cuda")
        optimizer.zero_grad()
        loss_of(model, windows[order[place * batch : (place + 1) * batch]]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), adamw["clip_norm"])
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        total = sum(loss_of(model.eval(), part).item() * len(part) for part in windows[kept:].split(batch))
    print(json.dumps({"seed": args.seed, "val_loss": round(total / (len(windows) - kept), 4)}))


if __name__ == "__main__":
    main()
