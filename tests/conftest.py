"""Fixtures for end_to_end/. In that folder, pytest before 7.3 (Debian 12) would miss this file's options."""

import contextlib
import copy
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("GPUTRAIN_BUILD", ROOT / "build")).resolve()
GPUTRAIN = BUILD / "gputrain"


def pytest_configure():
    # Under nohup, every program that a test starts would ignore the signal too. A handler is not inherited.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail where a GPU test would skip")
    parser.addoption("--require-oracles", action="store_true", help="fail on any other skip")
    parser.addoption(
        "--soak", action="store_true", help="add the long tests, and the long forms of random ones"
    )
    parser.addoption("--whole-gpu", choices=["only", "never"], help="select by the marker of that name")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if config.getoption("--soak") or not item.get_closest_marker("soak")]
    if which := config.getoption("--whole-gpu"):
        items[:] = [item for item in items if bool(item.get_closest_marker("whole_gpu")) == (which == "only")]
    # Slurm's tests wait for minutes. When they come first, other pytest-xdist processes use that time.
    items.sort(key=lambda item: "slurm_conf" not in item.fixturenames)
    for item in items:
        if "cuda_build" in item.fixturenames:
            item.add_marker("cuda_build")
        if "usable_gpus" in item.fixturenames or (
            hasattr(item, "callspec") and item.callspec.params.get("ranks") == "gpu"
        ):
            item.add_marker("gpu")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    # Only gputrain knows which files need an optional library, and its error says so.
    if report.failed and (lacks := re.search(r"gputrain was built without (\w+)", str(call.excinfo.value))):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], f"needs a build with {lacks[1]}")
    if report.skipped:
        needs_gpu = "needs a GPU" in str(report.longrepr)
        if item.config.getoption("--require-gpu" if needs_gpu else "--require-oracles"):
            report.outcome = "failed"


def load_file(path):
    return pytest.importorskip("safetensors.numpy", reason="needs safetensors").load_file(path)


@dataclass
class Result:
    code: int
    out: str
    err: str
    folder: Path

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def weights(self):
        return load_file(self.folder / "model.safetensors")

    @property
    def description(self):
        raw = (self.folder / "model.safetensors").read_bytes()
        header = json.loads(raw[8 : 8 + int.from_bytes(raw[:8], "little")])
        return json.loads(header["__metadata__"]["gputrain"])

    def metrics(self, key):
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        return [line[key] for line in lines if key in line]

    def logs(self):
        return [log.read_text() for log in sorted((self.folder / "logs").iterdir())]


class Workspace:
    """A folder in which a test acts as a user would."""

    def __init__(self, path, cache):
        self.path = path
        self.program = GPUTRAIN
        self.runs = 0
        self.processes = []
        self.sockets = []
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("SLURM_")}
        self.env |= {"XDG_CACHE_HOME": str(cache), "XDG_CONFIG_HOME": str(path / "xdg")}

    def arrays(self, name, inputs, targets):
        np.save(self.path / f"{name}-x.npy", inputs)
        np.save(self.path / f"{name}-y.npy", targets)
        return {"inputs": f"{name}-x.npy", "targets": f"{name}-y.npy"}

    def config(self, config, name="run.yaml"):
        """Replaces the file atomically, since a process that was started earlier may be reading it."""
        staged = self.path / f"{name}.new"
        staged.write_text(config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False))
        staged.replace(self.path / name)
        return name

    def reserve_port(self):
        """Returns a port that a server can listen on, and that the kernel assigns to no other socket."""
        holder = socket.socket()
        self.sockets.append(holder)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def spawn(self, *command, env=None, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | options
        environment = self.env | (env or {})
        self.processes.append(
            subprocess.Popen([*map(str, command)], cwd=self.path, env=environment, text=True, **options)
        )
        return self.processes[-1]

    def start(self, *arguments, prefix=(), **options):
        return self.spawn(*prefix, self.program, *arguments, **options)

    def command(self, *arguments, code=0, env=None, folder=".", prefix=()):
        with self.start(*arguments, env=env, prefix=prefix) as process:
            try:
                out, err = process.communicate(timeout=400)
            finally:
                process.kill()
        assert process.returncode == code, err
        return Result(process.returncode, out, err, self.path / folder)

    def train(self, config, *flags, code=0, env=None):
        """Trains on one CPU rank, unless the flags say otherwise."""
        self.runs += 1
        folder = f"out-{self.runs}"
        name = config if isinstance(config, Path) else self.config(config)
        device = [] if {"--cpu", "--gpus"} & set(flags) else ["--cpu", "1"]
        arguments = ["--config", name, "--output", folder, "--json", *device, *flags]
        return self.command(*arguments, code=code, env=env, folder=folder)

    @staticmethod
    def unshare(*kinds):
        """Returns a command prefix that gives the command namespaces of its own."""
        command = ["unshare", "--map-root-user", *kinds]
        if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
            pytest.skip("needs user namespaces")
        return command

    def namespace(self, *kinds, within=None):
        """Returns a prefix for namespaces that several commands share. Its third word is a pid in them."""
        create = [*within, "unshare", *kinds] if within else self.unshare(*kinds)
        holder = self.spawn(*create, "sh", "-c", "echo; exec sleep 600")
        holder.stdout.readline()
        return [
            "nsenter",
            "--target",
            str(holder.pid),
            "--user",
            "--preserve-credentials",
            *kinds,
            f"--wd={self.path}",
        ]

    def network(self):
        """Returns a prefix for a shared network namespace that has only loopback."""
        if not shutil.which("ip"):
            pytest.skip("needs iproute2")
        inside = self.namespace("--net")
        subprocess.run([*inside, "ip", "link", "set", "lo", "up"], check=True)
        return inside

    @staticmethod
    def tcp_sockets(pids, state):
        """Returns the local address and port of each of these processes' TCP sockets in that state."""
        state_code = {"connected": "01", "listening": "0A"}[state]
        sockets = set()
        for descriptor in (path for pid in pids for path in Path(f"/proc/{pid}/fd").iterdir()):
            with contextlib.suppress(OSError):
                sockets.add(os.readlink(descriptor))
        found = []
        for table, family in {"tcp": socket.AF_INET, "tcp6": socket.AF_INET6}.items():
            file = Path(f"/proc/{pids[0]}/net/{table}")
            for row in map(str.split, file.read_text().splitlines()[1:] if file.exists() else []):
                if row[3] == state_code and f"socket:[{row[9]}]" in sockets:
                    address, port = row[1].split(":")
                    words = np.frombuffer(bytes.fromhex(address), ">u4").astype("=u4")
                    found.append((socket.inet_ntop(family, words.tobytes()), int(port, 16)))
        return found


@pytest.fixture(scope="session")
def tuning_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def work(tmp_path, tuning_cache):
    workspace = Workspace(tmp_path, tuning_cache)
    yield workspace
    for process in workspace.processes:
        with process:
            process.kill()
    for holder in workspace.sockets:
        holder.close()


@pytest.fixture(scope="session")
def cuda_build():
    if b"CPU-only" in subprocess.run([GPUTRAIN, "--version"], capture_output=True).stdout:
        pytest.skip("needs a CUDA build")


@pytest.fixture(scope="session")
def usable_gpus():
    listing = subprocess.run([GPUTRAIN, "devices", "--json"], capture_output=True, check=True)
    usable = [gpu for gpu in json.loads(listing.stdout)["gpus"] if gpu["usable"]]
    if not usable or not shutil.which("nvidia-smi"):
        pytest.skip("needs a GPU")
    return usable


@pytest.fixture(scope="session")
def gpu(usable_gpus):
    """The first usable GPU of `gputrain devices`."""
    return usable_gpus[0]


@pytest.fixture(scope="session")
def gpu_ranks(usable_gpus):
    """Gives the flags for ranks on distinct cards of one model, or on one card if there are too few."""
    alike = [str(gpu["index"]) for gpu in usable_gpus if gpu["name"] == usable_gpus[0]["name"]]

    def flags(count):
        cards = alike[: count if count <= len(set(alike)) else 1]
        return ["--gpus", ",".join(cards), "--set", f"devices.ranks_per_gpu={count // len(cards)}"]

    return flags


@pytest.fixture(params=["cpu", "gpu"])
def ranks(request):
    """Gives the flags for a number of ranks, on the CPU or on GPUs."""
    if request.param == "cpu":
        return lambda count: ["--cpu", str(count)]
    return request.getfixturevalue("gpu_ranks")


@pytest.fixture(scope="session")
def fashion():
    for folder in (ROOT / "data/fashion-mnist", Path("/usr/share/datasets/fashion-mnist")):
        if folder.is_dir():
            return folder
    return pytest.skip("needs Fashion-MNIST, which scripts/demo fetches")


@pytest.fixture
def model_hub(work):
    """Lets the test download published models, into the user's own cache."""
    hub = pytest.importorskip("huggingface_hub", reason="needs huggingface_hub")
    try:
        hub.hf_hub_download("timm/resnet18.a1_in1k", "config.json", etag_timeout=3)
    except Exception as error:
        pytest.skip(f"needs the model hub: {type(error).__name__}")
    work.env["HF_HUB_CACHE"] = hub.constants.HF_HUB_CACHE


@pytest.fixture
def torch():
    pytest.importorskip("safetensors", reason="needs safetensors")
    module = pytest.importorskip("torch", reason="needs PyTorch")
    module.set_num_threads(2)
    module.manual_seed(0)
    return module


@pytest.fixture
def timm(torch):
    return pytest.importorskip("timm", reason="needs timm")


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers", reason="needs transformers")


def with_random_norms(model, torch):
    """Untrained norms and scales have values that would hide a mistake in them."""
    one = 0 if "Gemma" in type(model).__name__ else 1  # Gemma adds 1 to its norms' weights.
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1:
            tensor.copy_(0.1 * torch.randn_like(tensor) + (one if name.endswith(("weight", "var")) else 0))
    return model


def trained_state(model, run):
    """Returns the run's weights as the library of `model` loads them. It must take all, and miss none."""
    from safetensors.torch import load_file

    if not hasattr(model, "save_pretrained"):
        loaded = copy.deepcopy(model)
        loaded.load_state_dict(load_file(run.folder / "model.safetensors"), strict=True)
        return loaded.state_dict()
    model.config.save_pretrained(run.folder)
    loaded, problems = type(model).from_pretrained(run.folder, output_loading_info=True)
    assert not any(problems.values()), problems
    return loaded.state_dict()


def assert_moved_alike(start, ours, theirs, tolerance):
    changes = [
        np.concatenate([(state[name] - start[name]).detach().flatten() for name in start])
        for state in (ours, theirs)
    ]
    assert relative_l2(*changes) < tolerance


def relative_l2(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def tiny(**sections):
    """A config that trains in a moment, with the given keys changed."""
    config = {
        "model": {"layers": ["flatten", {"linear": 8}, "relu", {"linear": "auto"}]},
        "data": {"format": "synthetic", "shape": [1, 4, 4], "classes": 3, "samples": 80},
        "train": {"epochs": 2, "batch_size": 12},
    }
    for name, keys in sections.items():
        replaces = name == "model" or "format" in keys
        config[name] = keys if replaces else config.get(name, {}) | keys
    return config
