"""Small tables, pictures and conversations whose right result is known."""

import json
import shutil

import numpy as np
import yaml
from conftest import ROOT
from pictures import Image
from texts import write_lines

LINEAR = ["flatten", {"linear": "auto"}]
MLP = ["flatten", {"linear": 128}, "relu", {"linear": "auto"}]
PAIRS = [{"prompt": f"q{i}", "completion": f"a{7 * i}"} for i in range(40)]


def job(layers, data, **train):
    train = {"epochs": 1, "batch_size": 4} | train
    return {"model": {"layers": layers}, "data": data, "train": train, "optimizer": {"lr": 0.01}}


def write_table(work, header, rows, name="t.csv"):
    (work.path / name).write_text("".join(",".join(map(str, row)) + "\n" for row in [[header], *rows]))
    return {"format": "csv", "train": name, "target": "y"}


def noise_rows(count, seed=0):
    """The label is random, so an honest accuracy is near 0.5."""
    draw = np.random.default_rng(seed)
    return [[*draw.normal(size=20).round(3), draw.choice(["a", "b"])] for _ in range(count)]


def noise_table(work, rows, name="t.csv"):
    return write_table(work, ",".join(f"f{i}" for i in range(20)) + ",y", rows, name)


def write_noise(folder, count, seed, suffix="png", shape=(8, 8)):
    """Files of one shape have one size too, since they are not compressed."""
    folder.mkdir(parents=True, exist_ok=True)
    for i, pixels in enumerate(np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)):
        Image.fromarray(pixels).save(folder / f"{seed}-{i}.{suffix}", compress_level=0)


def two_classes(work, count=10, folder="p", seed=0, **options):
    for label, name in enumerate("ab"):
        write_noise(work.path / folder / name, count, seed + label, **options)
    return {"format": "images", "path": "p", "size": 8}


def chat(question, answer, **more):
    return {
        "messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer} | more]
    }


def tuning(work, rows=PAIRS, name="d.jsonl", **model):
    """Tunes a tiny Llama whose tokens are the bytes and ChatML's marks, and which has 128 positions."""
    shutil.copytree(ROOT / "tests/formats/2/chat/base", work.path / "base", dirs_exist_ok=True)
    write_lines(work.path / name, rows)
    data = {"format": "text", "train": name}
    return {"model": {"from": "base"} | model, "data": data, "train": {"epochs": 1, "batch_size": 2}}


def change_json(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def resolved(run):
    return yaml.safe_load((run.folder / "config.yaml").read_text())


def setting(*changes):
    return [word for change in changes for word in ("--set", change)]


def again(work, run, *flags, code=0):
    """Repeats a run's command with --resume."""
    arguments = ["--config", "run.yaml", "--output", run.folder, "--cpu", 1, "--json", "--resume", *flags]
    return work.command(*arguments, code=code, folder=run.folder)


def score(work, model, *flags, code=0):
    return work.command("eval", model, "--cpu", 1, "--json", *flags, code=code)


def contents_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
