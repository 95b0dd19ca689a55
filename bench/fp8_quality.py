#!/usr/bin/env python3
"""Compare an adapter that is trained in fp8 with one in bf16, on a base that has learned real text.

The base is a small Llama, which first learns from PyTorch's Python files. The adapters then learn from
PyTorch's C++ headers, and are scored on others of those.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
from chat_jobs import corpus, trained_tokenizer
from compare import GPUTRAIN, figures_from
from torch.utils.cpp_extension import include_paths

SHAPE = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 8, "num_attention_heads": 12}
SHAPE |= {"num_key_value_heads": 4, "tie_word_embeddings": True}


def write_documents(files: list[Path], file: Path) -> dict[str, Any]:
    """Returns the data section for them."""
    random.Random(0).shuffle(files)
    with file.open("w") as out:
        for text in (source.read_text(errors="replace") for source in files):
            if text.strip():
                print(json.dumps({"text": text}), file=out)
    return {"format": "text", "train": file.name, "context": 1024, "val_fraction": 0.03}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", default="auto", help="a selector, as for gputrain --gpus")
    gpu = parser.parse_args().gpu
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def train(name: str, config: dict[str, Any]) -> None:
            (file := folder / f"{name}.yaml").write_text(json.dumps(config))
            command = [
                GPUTRAIN,
                "--config",
                str(file),
                "--gpus",
                gpu,
                "--output",
                str(folder / name),
                "--json",
            ]
            print(f"{name}: validation loss {figures_from(command)['val_loss']:.4f}", flush=True)

        trained_tokenizer(corpus()).save(str(folder / "tokenizer.json"))
        python = write_documents(sorted(Path(torch.__file__).parent.rglob("*.py")), folder / "python.jsonl")
        base = {
            "model": {"name": "llama", "options": SHAPE},
            "data": python | {"tokenizer": "tokenizer.json"},
            "train": {"epochs": 2, "batch_size": 16},
            "optimizer": {"lr": 1e-3, "clip_norm": 1},
            "schedule": {"name": "cosine", "warmup_steps": 100},
        }
        train("base", base)
        headers = write_documents(
            sorted(Path(include_paths()[0], "torch").rglob("*.h")), folder / "headers.jsonl"
        )
        tuning = {"model": {"from": "base", "lora": {"rank": 16}}, "data": headers}
        train("untuned", tuning | {"train": {"max_steps": 1}, "optimizer": {"lr": 0}})
        for precision in "bf16", "fp8":
            train(precision, tuning | {"train": {"max_steps": 300, "batch_size": 4, "precision": precision}})


if __name__ == "__main__":
    main()
