"""The jobs of waits.py on language models, which chat_jobs.py writes."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chat_jobs
import torch
from chat_jobs import Job, Shape
from wait_timing import BUILD, Bench, Timing, write_config, write_to_disk

JOBS = chat_jobs.JOBS | {
    "chat_8m_lora": Job(Shape("llama", 4, 256, 768, 4, 2, 64, 16384, True), 16, 256, 2, 100),
    "chat_135m_lora": Job(Shape("llama", 30, 576, 1536, 9, 3, 64, 49152, True), 16, 256, 2, 100),
}


def folder_of(bench: Bench, name: str) -> Path:
    folder = (bench.kept_in or Path.cwd()) / name
    if not (folder / "job.json").exists():
        chat_jobs.write_job(JOBS[name], folder)
    return folder


def load(bench: Bench, folder: Path) -> Any:
    from transformers import AutoModelForCausalLM

    dtype = torch.bfloat16 if bench.gpu else torch.float32
    return AutoModelForCausalLM.from_pretrained(folder / "model", dtype=dtype, device_map=bench.device)


def bytes_in(folder: str) -> int:
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def first_step(bench: Bench, name: str) -> Iterator[Timing]:
    """The peer only loads the model."""
    if not bench.wants("first step"):
        return
    folder = folder_of(bench, name)
    arguments = ["--config", folder / "run.yaml", "--output", "start", "--set", "output.save=false"]
    command = bench.command(*arguments, "--set", "train.max_steps=1")
    yield from bench.compare("first step", name, command, lambda: load(bench, folder), "start")
    if bench.gpu:
        shared = ["--set", "devices.ranks_per_gpu=2", "--set", "train.recompute=true"]
        yield from bench.compare("first step of two ranks", name, [*command, *shared], None, "start")


def saving(bench: Bench, name: str) -> Iterator[Timing]:
    """Gives the time that saving adds to a run of one step of the whole model."""
    if not bench.wants("saving"):
        return
    model = {"from": str(folder_of(bench, name) / "model")}
    data = {"format": "synthetic", "context": 32, "samples": 8, "val_fraction": 0}
    write_config("all.yaml", {"model": model, "data": data, "train": {"max_steps": 1, "batch_size": 1}})
    command = bench.command("--config", "all.yaml", "--output", "all")
    without, _ = bench.time_ours([*command, "--set", "output.save=false"], "all")
    seconds, mib = bench.time_ours(command, "all")
    count = bytes_in("all")
    peer = bench.time_peer(lambda: write_to_disk(count))
    yield Timing("saving", f"{count / 1e9:.1f} GB", seconds - without, peer, mib)


def using(bench: Bench, name: str, is_large: bool) -> Iterator[Timing]:
    if not any(map(bench.wants, ["tokenize", "eval", "generate", "export"])):
        return
    from transformers import AutoTokenizer

    folder, job = folder_of(bench, name), JOBS[name]
    bench.run(bench.command("--config", folder / "run.yaml", "--output", "run", "--set", "train.max_steps=1"))
    lines = (folder / "chat.jsonl").read_text().splitlines(keepends=True)
    Path("part.jsonl").write_text("".join(lines if is_large else lines[: len(lines) // chat_jobs.STEPS]))
    tokenizer = AutoTokenizer.from_pretrained(folder / "model")
    model = functools.cache(lambda: load(bench, folder))

    def tokenize() -> list[int]:
        chats = [json.loads(line)["messages"] for line in Path("part.jsonl").read_text().splitlines()]
        return [token for ids in tokenizer.apply_chat_template(chats, return_dict=False) for token in ids]

    # The peer has no adapter, and is spared its tokenizer and the documents' boundaries.
    tokens = torch.tensor(tokenize(), device=bench.device)
    context = min(job.context, 2048, len(tokens))
    rows = tokens[: len(tokens) // context * context].view(-1, context)

    def evaluate() -> None:
        for batch in rows.split(job.batch * job.context // context):
            with torch.no_grad():
                float(model()(batch, labels=batch, use_cache=False).loss)

    size = f"{len(tokens):,} tokens"
    command = [BUILD / "gputrain", "tokenize", "--tokenizer", folder / "model", "part.jsonl", "--json"]
    yield from bench.compare("tokenize", size, command, tokenize)
    model()
    yield from bench.compare("eval", size, bench.command("eval", "run", "--data", "part.jsonl"), evaluate)
    count = (501 if bench.gpu else 101) if is_large else 1
    prompt = tokenizer("import os", return_tensors="pt").to(bench.device)
    yield from bench.compare(
        "generate",
        f"{count} new",
        bench.command("generate", "run", "--prompt", "import os", "--max-tokens", count),
        lambda: model().generate(**prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False),
    )
    if bench.wants("export"):
        export = [
            BUILD / "gputrain",
            "export",
            "run",
            "--hf",
            "hub",
            "--dtype",
            "fp32" if is_large else "bf16",
        ]
        seconds, mib = bench.time_ours(export, "hub")
        written = bytes_in("hub")
        yield Timing(
            "export", f"{written / 1e9:.1f} GB", seconds, bench.time_peer(lambda: write_to_disk(written)), mib
        )


def timings(bench: Bench, _kind: str, is_large: bool) -> Iterator[Timing]:
    """The peer of saving and of export is the disk."""
    small, large = ("chat_1b5_lora", "chat_8b_lora") if bench.gpu else ("chat_8m_lora", "chat_135m_lora")
    yield from first_step(bench, large if is_large else small)
    yield from saving(bench, ("chat_06b_full" if bench.gpu else large) if is_large else "chat_8m_lora")
    yield from using(bench, small if bench.gpu else large, is_large)
