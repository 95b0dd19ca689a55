"""The jobs of waits.py on arrays, tables, pictures and masks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from wait_timing import BUILD, Bench, Timing, write_config

DRAW = np.random.default_rng(0)
Batch = tuple[torch.Tensor, torch.Tensor]


def write_classes(outputs: Iterable[torch.Tensor]) -> None:
    best = [logits.softmax(1).max(1) for logits in outputs]
    columns = {"class": [one.indices for one in best], "probability": [one.values for one in best]}
    pandas.DataFrame({name: torch.cat(parts).cpu() for name, parts in columns.items()}).to_csv("peer.csv")


@dataclass
class Samples:
    """A data set on the disk, and how each side works on it."""

    model: Any
    data: dict[str, Any]
    inputs: str
    peer_model: nn.Module
    read: Callable[[int], Iterator[Batch]]  # Reads the files, in batches of that size.
    jobs: tuple[str, ...] = ("train", "eval", "predict")
    train: dict[str, Any] = field(default_factory=lambda: {"batch_size": 256})
    targets: str = ""
    output: str = "ours.csv"
    write: Callable[[Iterable[torch.Tensor]], None] = write_classes
    read_inputs: Callable[[int], Iterator[Batch]] | None = None  # If that is less work than `read`.


def in_batches(inputs: Any, targets: Any, size: int) -> Iterator[Batch]:
    return zip(torch.tensor(inputs).split(size), torch.tensor(targets).split(size), strict=True)


def arrays(count: int, _device: str) -> Samples:
    np.save("x.npy", DRAW.normal(size=(count, 32)).astype(np.float32))
    np.save("y.npy", np.arange(count) % 2000)
    return Samples(
        {"layers": ["flatten", {"linear": "auto"}]},
        {"format": "npy", "train": {"inputs": "x.npy", "targets": "y.npy"}},
        "x.npy",
        nn.Linear(32, 2000),
        lambda size: in_batches(np.load("x.npy"), np.load("y.npy"), size),
        ("train", "eval", "predict", "Predictor", "Rank", "export", "model"),
        targets="y.npy",
    )


def labels(count: int, device: str) -> Samples:
    samples = arrays(4000, device)
    np.save("y.npy", np.eye(2000, dtype=np.float32)[np.arange(4000) % 2000])
    np.save("new.npy", DRAW.normal(size=(count, 32)).astype(np.float32))
    samples.inputs, samples.output, samples.jobs = "new.npy", "ours.npy", ("predict",)
    samples.train["loss"] = "bce"
    samples.read = lambda size: in_batches(np.load("new.npy"), np.zeros(count), size)
    samples.write = lambda outputs: np.save(
        "peer.npy", torch.cat([x.float().sigmoid() for x in outputs]).cpu()
    )
    return samples


def table(count: int, _device: str) -> Samples:
    columns = {f"x{i}": DRAW.normal(size=count).round(4) for i in range(8)}
    times = pandas.to_datetime(DRAW.integers(10**9, 17 * 10**8, count), unit="s")
    more = {"time": times, "town": DRAW.choice(list("abcdefgh"), count), "y": DRAW.integers(0, 2, count)}
    pandas.DataFrame({**columns, **more}).to_csv("t.csv", index=False)

    def read(size: int) -> Iterator[Batch]:
        frame = pandas.read_csv("t.csv", parse_dates=["time"])
        targets = frame.pop("y").to_numpy()
        frame = pandas.get_dummies(frame.assign(time=frame.time.astype("int64"))).astype(np.float32)
        return in_batches(((frame - frame.mean()) / frame.std()).to_numpy(np.float32), targets, size)

    return Samples(
        {"layers": [{"linear": 64}, "relu", {"linear": "auto"}]},
        {"format": "csv", "train": "t.csv", "target": "y"},
        "t.csv",
        nn.Sequential(nn.Linear(17, 64), nn.ReLU(), nn.Linear(64, 2)),
        read,
        ("train", "eval", "predict", "sweep", "compare"),
    )


def write_photo(file: Path) -> Image.Image:
    file.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.fromarray(DRAW.integers(0, 256, (6, 8, 3), np.uint8)).resize((640, 480))
    picture.save(file)
    return picture


def read_photos(size: int, target_of: Callable[[Path], Any]) -> Iterator[Batch]:
    files = sorted(Path("pictures").rglob("*.jpg"))
    for first in range(0, len(files), size):
        part = files[first : first + size]
        pixels = np.stack(
            [np.array(Image.open(file).resize((128, 128), Image.Resampling.BILINEAR)) for file in part]
        )
        targets = np.stack([target_of(file) for file in part])
        yield torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, torch.from_numpy(targets).long()


def pictures(count: int, _device: str) -> Samples:
    for index in range(count):
        write_photo(Path(f"pictures/{index % 4}/{index}.jpg"))
    conv = {"conv": {"channels": 16, "kernel": 4, "stride": 4}}
    return Samples(
        {"layers": [conv, "relu", "flatten", {"linear": "auto"}]},
        {"format": "images", "path": "pictures", "size": 128},
        "pictures",
        nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 32 * 32, 4)),
        lambda size: read_photos(size, lambda file: int(file.parent.name)),
        train={"batch_size": 16},
    )


def masks(count: int, _device: str) -> Samples:
    for folder in "masks", "peer":
        Path(folder).mkdir()
    for index in range(count):
        picture = write_photo(Path(f"pictures/{index}.jpg"))
        Image.fromarray(np.array(picture)[..., 0] // 86).save(f"masks/{index}.png")

    def read_mask(file: Path) -> Image.Image:
        return Image.open(f"masks/{file.stem}.png").resize((128, 128), Image.Resampling.NEAREST)

    def write(outputs: Iterable[torch.Tensor]) -> None:
        for index, logits in enumerate(one for batch in outputs for one in batch):
            classes = nn.functional.interpolate(logits[None], (480, 640), mode="bilinear")[0].max(0).indices
            Image.fromarray(classes.byte().cpu().numpy()).save(f"peer/{index}.png")

    return Samples(
        {"layers": [{"conv": {"channels": 3, "kernel": 3, "padding": 1}}]},
        {"format": "images", "path": "pictures", "masks": "masks", "size": 128},
        "pictures",
        nn.Conv2d(3, 3, 3, padding=1),
        lambda size: read_photos(size, read_mask),
        train={"batch_size": 16},
        targets="masks",
        output="ours/",
        write=write,
        read_inputs=lambda size: read_photos(size, lambda _: 0),
    )


def large_model(name: str, timm_name: str, count: int, device: str) -> Samples:
    """The peer's pictures already lie on its device, in the layout and type that it computes in."""
    import timm

    batch = DRAW.integers(0, 256, (min(count, 256), 3, 224, 224), np.uint8)
    all_pictures = np.lib.format.open_memmap("new.npy", "w+", np.uint8, (count, *batch.shape[1:]))
    all_pictures.reshape(-1, *batch.shape)[:] = batch
    np.save("x.npy", batch[:4])
    np.save("y.npy", np.array([0, 1, 2, 999]))
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    ready = (torch.from_numpy(batch).to(device, dtype) / 255).contiguous(memory_format=torch.channels_last)
    return Samples(
        name,
        {"format": "npy", "train": {"inputs": "x.npy", "targets": "y.npy"}, "classes": 1000},
        "new.npy",
        timm.create_model(timm_name).to(dtype=dtype, memory_format=torch.channels_last),
        lambda _size: ((ready, ready[:0]) for _ in range(count // len(batch))),
        ("predict", "Predictor"),
        {"batch_size": 4, "deterministic": True},
    )


# For each kind, the small and the large number of samples on the CPU, and those on a GPU.
KINDS: dict[str, tuple[Callable[[int, str], Samples], tuple[int, int, int, int]]] = {
    "arrays": (arrays, (2000, 50_000, 2000, 500_000)),
    "labels": (labels, (500, 50_000, 500, 50_000)),
    "table": (table, (3000, 300_000, 3000, 300_000)),
    "pictures": (pictures, (32, 1000, 32, 1000)),
    "masks": (masks, (32, 500, 32, 500)),
    "resnet50": (lambda *size: large_model("resnet50", "resnet50", *size), (4, 32, 256, 32_768)),
    "vit_b16": (lambda *size: large_model("vit_b16", "vit_base_patch16_224", *size), (4, 16, 256, 32_768)),
}


class Peer:
    def __init__(self, samples: Samples, device: str) -> None:
        self.samples, self.device, self.model = samples, device, samples.peer_model.to(device)
        self.rows_to_infer = 4 * samples.train["batch_size"]

    def learn(self, batches: Iterable[Batch]) -> None:
        optimizer = torch.optim.AdamW(self.model.train().parameters(), fused=True)
        for inputs, targets in batches:
            nn.functional.cross_entropy(
                self.model(inputs.to(self.device)), targets.to(self.device)
            ).backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.clear_autocast_cache()

    def train(self, seeds: int = 1) -> None:
        batches = list(self.samples.read(self.samples.train["batch_size"]))
        for _ in range(seeds):
            self.learn(batches)
            save_file(self.model.state_dict(), "peer.safetensors")

    def outputs(self, batches: Iterable[Batch]) -> Iterator[torch.Tensor]:
        self.model.eval()
        return (self.model(inputs.to(self.device)) for inputs, _ in batches)

    def evaluate(self) -> None:
        for inputs, targets in self.samples.read(self.rows_to_infer):
            with torch.no_grad():
                logits, targets = self.model.eval()(inputs.to(self.device)), targets.to(self.device)
                float(nn.functional.cross_entropy(logits, targets) + (logits.max(1).indices == targets).sum())

    def predict(self) -> None:
        with torch.inference_mode():
            self.samples.write(
                self.outputs((self.samples.read_inputs or self.samples.read)(self.rows_to_infer))
            )

    def apply(self, batches: Iterable[Batch]) -> None:
        with torch.inference_mode():
            torch.cat(list(self.outputs(batches))).cpu()


def timings(bench: Bench, kind: str, is_large: bool) -> Iterator[Timing]:
    make, counts = KINDS[kind]
    count = counts[2 * (bench.gpu is not None) + is_large]
    samples = make(count, bench.device)
    peer = Peer(samples, bench.device)
    config = {"model": samples.model, "train": samples.train | {"epochs": 1}}
    train = ["--config", write_config("run.yaml", config | {"data": samples.data | {"val_fraction": 0}})]
    bench.run(bench.command(*train, "--output", "run"))
    write_config("host.yaml", config | {"data": {"format": "host", "shape": [32], "classes": 2000}})
    labelled = ["--data", samples.inputs, *(["--targets", samples.targets] if samples.targets else [])]
    host = [BUILD / "gputrain-host-bench", bench.gpu or "cpu", count, "run"]
    in_memory = {size: list(samples.read(size)) for size in (256, 1024) if "Predictor" in samples.jobs}
    sweep = ["sweep", *train, "--sweep", "train.seed=1,2,3,4", "--output", "sweep"]
    jobs: dict[str, tuple[list[object], Callable[[], object] | None, str]] = {
        "train": (bench.command(*train, "--output", "again"), peer.train, "again"),
        "eval": (bench.command("eval", "run", *labelled), peer.evaluate, ""),
        "predict": (
            bench.command("predict", "run", samples.inputs, "--output", samples.output),
            peer.predict,
            samples.output,
        ),
        "Predictor": (host, lambda: peer.apply(in_memory[1024]), ""),
        "Rank": ([*host, "host.yaml"], lambda: peer.learn(in_memory[256]), ""),
        "sweep": (bench.command(*sweep), lambda: peer.train(4), "sweep"),
        "compare": ([BUILD / "gputrain", "compare", "sweep"], None, ""),
        "export": ([BUILD / "gputrain", "export", "run", "--onnx", "m.onnx"], None, "m.onnx"),
        "model": ([BUILD / "gputrain", "model", "--config", "run.yaml"], None, ""),
    }
    for job in samples.jobs:
        yield from bench.compare(job, f"{count:,}", *jobs[job])
