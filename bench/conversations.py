#!/usr/bin/env python3
"""Times how long conversations take to be ready for training, in gputrain and with transformers.

usage: conversations.py [--count N] [--template FILE.jinja] [--program GPUTRAIN]

gputrain's time is that of a whole run of one step on a tiny model, with an empty cache. It includes finding
the answers, splitting and packing. The peer only reads the file and calls apply_chat_template on batches of
1,000.
"""

import argparse
import json
import os
import random
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def write_conversations(file: Path, count: int) -> None:
    """Each has one to three exchanges, whose text is from the source of Python's library."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(source.read_text("utf-8", "ignore") for source in sources)
    draw = random.Random(0)

    def message(role: str, most: int) -> dict[str, str]:
        start = draw.randrange(len(text) - most)
        return {"role": role, "content": text[start : start + draw.randint(20, most)]}

    with file.open("w") as lines:
        for _ in range(count):
            turns = [("user", 300), ("assistant", 800)] * draw.randint(1, 3)
            print(json.dumps({"messages": [message(*turn) for turn in turns]}), file=lines)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--count", type=int, default=200_000)
    parser.add_argument("--template", type=Path)
    parser.add_argument("--program", type=lambda path: Path(path).resolve(), default=ROOT / "build/gputrain")
    options = parser.parse_args()
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    if options.template:
        tokenizer.chat_template = options.template.read_text()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokenizer.save_pretrained(folder / "tokenizer")
        write_conversations(folder / "rows.jsonl", options.count)
        config = {
            "model": {"name": "llama", "options": TINY},
            "data": {"format": "text", "train": "rows.jsonl", "tokenizer": "tokenizer", "val_fraction": 0},
            "train": {"max_steps": 1, "batch_size": 1},
            "output": {"save": False},
        }
        (folder / "run.yaml").write_text(json.dumps(config))
        start = time.perf_counter()
        command = [options.program, "--config", "run.yaml", "--cpu", "1", "--output", "run", "--json"]
        environment = os.environ | {"XDG_CACHE_HOME": scratch}
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        print(f"gputrain: {time.perf_counter() - start:.1f} s", flush=True)

        start = time.perf_counter()
        with (folder / "rows.jsonl").open() as lines:
            chats = [json.loads(line)["messages"] for line in lines]
        for first in range(0, len(chats), 1000):
            tokenizer.apply_chat_template(chats[first : first + 1000])
        print(f"transformers: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
