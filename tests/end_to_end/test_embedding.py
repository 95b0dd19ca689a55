"""The library inside other programs: tests/embed/host_main.cpp, and examples/embed."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, load_file, relative_l2, tiny
from running import assert_same_weights, children_of, endless, is_running, wait_until_gone
from stand_in import Machine

HOST = BUILD / "test-host"
LAYERS = [
    {"conv": {"channels": 8, "kernel": 3, "padding": 1, "bias": False}},
    "batch_norm",
    "gelu",
    {"conv": {"channels": "auto", "kernel": 1}},
]
AS_GIVEN = {"val_fraction": 0, "normalize": "none", "normalize_targets": "none"}
HOSTED = {"format": "host", "shape": [3, 4, 5], "target_shape": [2, 4, 5], "samples": 48}


def finish(process, code=0):
    out, err = process.communicate(timeout=200)
    assert process.returncode == code, out + err
    return out if code == 0 else err


class Experiment:
    """Two epochs on the same batches, for every way to train."""

    def __init__(self, work):
        self.work = work
        random = np.random.default_rng(0)
        self.x, self.y = (random.normal(size=(48, channels, 4, 5)).astype("f4") for channels in (3, 2))
        self.x.tofile(work.path / "x.bin")
        self.y.tofile(work.path / "y.bin")
        self.files = {"format": "npy", "layout": "nchw", "train": work.arrays("all", self.x, self.y)}

    @staticmethod
    def config(data, **sections):
        return tiny(
            model={"layers": LAYERS},
            data=data | AS_GIVEN,
            train={"loss": "mse", "shuffle": False, "precision": "fp32", "deterministic": True},
            optimizer={"name": "sgd", "lr": 0.1, "momentum": 0.9},
            schedule={"name": "cosine"},
            **sections,
        )

    def ranks_weights(self):
        return load_file(self.work.path / "ranks.safetensors")


@pytest.fixture
def experiment(work):
    return Experiment(work)


@pytest.fixture
def mpirun(work):
    if not shutil.which("mpirun") or not (BUILD / "mpi-surrogate").exists():
        pytest.skip("needs Open MPI and its headers")
    work.env["ASAN_OPTIONS"] = "detect_leaks=0"  # Open MPI's own
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return [*work.network(), "mpirun", *flags, "-n"]


def assert_close(weights, expected):
    assert weights.keys() == expected.keys()
    assert all(relative_l2(weights[name], expected[name]) < 1e-5 for name in expected)


@pytest.mark.parametrize("shares", [[1, 1], [3, 1, 2]], ids=str)
def test_train_the_command_and_ranks_under_mpirun_give_the_same_weights(work, experiment, mpirun, shares):
    devices = {"cpu": len(shares), "shares": shares}
    expected = work.train(experiment.config(experiment.files, devices=devices), "--cpu", len(shares)).weights
    work.config(experiment.config(HOSTED, devices=devices))
    folder = Path(json.loads(finish(work.spawn(HOST, "train")))["folder"])
    assert_same_weights(load_file(folder / "model.safetensors"), expected)
    finish(work.spawn(*mpirun, len(shares), HOST, "mpi", "cpu", "mse"))
    assert_same_weights(experiment.ranks_weights(), expected)
    finish(work.spawn(*mpirun, len(shares), HOST, "mpi", "cpu", "own"))
    assert_close(experiment.ranks_weights(), expected)
    assert not list(work.path.glob("ranks.safetensors.*"))


def test_train_ignores_the_ranks_of_mpirun(work, experiment, mpirun):
    work.config(experiment.config(HOSTED, devices={"cpu": 1}))
    assert finish(work.spawn(*mpirun, 2, HOST, "train")).count('"world_size": 1') == 2


def by_hand(work, device, loss):
    own = {"GPUTRAIN_ADDRESS": "127.0.0.1", "NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0"}
    (work.path / "broadcast").unlink(missing_ok=True)
    return [
        work.spawn(HOST, "rank", device, loss, rank, 2, env=own | {"NCCL_HOSTID": f"host-{rank}"})
        for rank in range(2)
    ]


def test_ranks_on_a_gpu_sum_through_nccl(work, experiment, gpu):
    flags = ["--gpus", gpu["index"], "--set", "devices.ranks_per_gpu=2"]
    expected = work.train(experiment.config(experiment.files), *flags).weights
    work.config(experiment.config(HOSTED))
    for loss, compare in {"mse": assert_same_weights, "own": assert_close}.items():
        for process in by_hand(work, gpu["index"], loss):
            assert finish(process) == ""
        compare(experiment.ranks_weights(), expected)


@pytest.mark.parametrize(
    ("change", "first", "second"),
    [
        (
            {"output": {"keep": 5}, "optimizer": {"name": "sgd", "lr": 1}},
            "1 other rank of the group refused",
            "optimizer.lr is 1",
        ),
        ({"model": {"layers": LAYERS, "weights": "absent"}}, "lost the connection", "absent"),
    ],
)
def test_a_rank_that_cannot_go_along_ends_the_others_wait(work, experiment, change, first, second):
    work.config(experiment.config(HOSTED))
    work.config(experiment.config(HOSTED) | change, "run-1.yaml")
    errors = [finish(process, 1) for process in by_hand(work, "cpu", "mse")]
    assert first in errors[0] and second in errors[1]


def test_a_hosts_own_loss_and_a_predictor_match_pytorch(work, experiment, torch):
    start = work.train(experiment.config(experiment.files))
    config = experiment.config(HOSTED)
    config["model"]["weights"] = str(start.folder / "model.safetensors")
    work.config(config)
    finish(work.spawn(HOST, "rank", "cpu", "own", 0, 1))
    finish(work.spawn(HOST, "predict", "ranks.safetensors"))

    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.GELU(), nn.Conv2d(8, 2, 1)
    )
    model.load_state_dict({name: torch.tensor(value) for name, value in start.weights.items()})
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    x, y = torch.tensor(experiment.x), torch.tensor(experiment.y)
    for first in 2 * [0, 12, 24, 36]:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x[first : first + 12]), y[first : first + 12]).backward()
        optimizer.step()
        schedule.step()
    expected = model.eval()(x).detach().numpy()
    assert relative_l2(np.fromfile(work.path / "outputs.bin", "f4"), expected.ravel()) < 1e-5
    work.command("predict", "ranks.safetensors", "all-x.npy", "--output", "out.npy", "--cpu", 1)
    assert relative_l2(np.load(work.path / "out.npy"), expected) < 1e-5


def test_a_host_that_dies_leaves_no_workers_though_its_child_lives(work):
    work.config(endless() | {"devices": {"cpu": 2}})
    host = work.spawn(HOST, "fork", stdin=subprocess.PIPE)
    child = int(host.stdout.readline())
    workers = set(children_of(host.pid)) - {child}
    assert len(workers) == 2
    host.send_signal(signal.SIGKILL)
    wait_until_gone(workers)
    assert is_running(child)


def test_a_host_that_has_started_cuda_on_all_gpus_gets_workers_on_the_listed_ones(work, cuda_build):
    machine = Machine(work, ["ok"] * 4)
    machine.launchers.append(work.spawn(HOST, "cuda", "train", "2,1"))
    assert machine.contexts(2) == [(2, [2, 1]), (1, [2, 1])]
    assert "its context is current" in machine.release()[0]
    assert machine.contexts_of_host() == [3, 2, 1, 0]


def test_a_hosts_own_context_does_not_make_its_gpu_busy(work, cuda_build):
    machine = Machine(work, ["busy", "hosted", "busy"])
    machine.launchers.append(work.spawn(HOST, "cuda", "train", "auto"))
    assert machine.contexts(1) == [(1, [1])]
    machine.release()


@pytest.mark.parametrize(("device", "index"), [("1", 1), ("cuda:1", 2)])
def test_a_rank_opens_its_gpu_alone_and_gives_the_context_back(work, experiment, cuda_build, device, index):
    machine = Machine(work, ["ok"] * 4)
    work.config(experiment.config(HOSTED))
    err = work.spawn(HOST, "cuda", "rank", device).communicate()[1]
    assert re.fullmatch(
        "CUDA failed to start: .*\nits context is current\n", err
    )  # the stand-in computes nothing
    assert set(machine.contexts_of_host()[4:]) == {index}
    assert "is 2 GPUs" in work.spawn(HOST, "cuda", "rank", "1,2").communicate()[1]


@pytest.mark.unsanitized
def test_the_example_on_arrays_learns(work):
    assert finish(work.spawn(BUILD / "from-memory")) == "(0.5, 0) is inside\n(1.2, 0) is outside\n"


def test_the_example_on_arrays_learns_on_a_gpu(work, gpu):
    out = finish(work.spawn(BUILD / "from-memory", gpu["index"]))
    assert out == "(0.5, 0) is inside\n(1.2, 0) is outside\n"


@pytest.mark.unsanitized
def test_the_mpi_example_learns(work, mpirun):
    losses = re.findall(r"loss (\S+)", finish(work.spawn(*mpirun, 2, BUILD / "mpi-surrogate")))
    assert float(losses[-1]) < 1e-3
    assert load_file(work.path / "surrogate.safetensors")["2.weight"].shape == (16, 64)


def test_the_cuda_example_trains_twice_and_predicts(work, gpu):
    out = finish(work.spawn(BUILD / "cuda-host", gpu["index"]))
    assert re.fullmatch(r"(lr \S+: loss [\d.]+\n){2}first logit: -?[\d.]+\n", out)
