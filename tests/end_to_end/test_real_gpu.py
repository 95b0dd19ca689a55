"""Choosing and sharing a real GPU."""

import json
import os
import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
import yaml
from conftest import BUILD, ROOT, tiny

WORKLOADS = ["mlp", "lenet", "resnet9", "resnet18", "resnet50"]


def nvidia_smi(query):
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [line.split(", ") for line in lines]


def used_mib(gpu):
    return next(int(used) for uuid, used in nvidia_smi("--query-gpu=uuid,memory.used") if uuid == gpu["uuid"])


def test_the_table_agrees_with_nvidia_smi(work, gpu):
    fields = "index,uuid,name,pci.bus_id,compute_cap,memory.total,pcie.link.width.max,driver_version"
    inventory = work.command("devices", "--json").json
    table = work.command("devices").out.splitlines()
    for ours, line, theirs in zip(
        inventory["gpus"], table[1:], nvidia_smi(f"--query-gpu={fields}"), strict=False
    ):
        index, uuid, name, pci, capability, memory, width, driver = theirs
        assert [ours[key] for key in ("index", "uuid", "name")] == [int(index), uuid, name]
        assert pci.lower().endswith(ours["pci"])
        assert (ours["compute_capability"], ours["memory_mib"]) == (capability, int(memory))
        assert not width.isdigit() or ours["best_pcie"]["width"] == int(width)
        assert inventory["driver"] == driver
        assert line.startswith(index)
        assert all(part in line for part in (name, ours["pci"], uuid[:12], memory))


@pytest.mark.parametrize(
    "selector", ["{index}", "{uuid:.12}", "pci:{pci}", "name:{name}", "cuda:{cuda_ordinal}"]
)
def test_each_selector_trains_on_that_gpu(work, gpu, selector):
    run = work.train(tiny(), "--gpus", selector.format(**gpu))
    assert run.json["backend"] == "cuda"
    assert f"opened {gpu['uuid']}" in "".join(run.logs())


def test_the_launcher_holds_no_context(work, gpu):
    with work.start(
        "--config", work.config(tiny(train={"epochs": 10**7})), "--gpus", gpu["uuid"]
    ) as launcher:
        try:
            assert any("val_loss" in line for line in launcher.stderr)
            worker = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()[0]
            for pid, expected in ((launcher.pid, False), (worker, True)):
                assert ("libcuda" in Path(f"/proc/{pid}/maps").read_text()) == expected
                files = [str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()]
                assert any(file.startswith("/dev/nvidia") for file in files) == expected
        finally:
            launcher.kill()


@pytest.mark.parametrize("flags", [[], ["--gpus", "all"], ["--gpus", "0"]])
def test_an_empty_mask_is_refused(work, gpu, flags):
    run = work.command("--config", work.config(tiny()), *flags, env={"CUDA_VISIBLE_DEVICES": ""}, code=3)
    assert 'CUDA_VISIBLE_DEVICES="" allows no GPU' in run.err


def hungry(gpu, part):
    """Its activations take about that part of the GPU."""
    depth = 24 * (1 + gpu["memory_mib"] // 90_000)  # so that no one tensor reaches the limit of 2^31 values
    layers = [
        {"conv": {"channels": 64, "kernel": 1}},
        *["gelu", {"upsample": 1}]
        * depth,  # Neighbouring activations would be fused, and keep only one input.
        "global_avg_pool",
        "flatten",
        {"linear": 3},
    ]
    batch = int(part * gpu["memory_mib"] / ((depth + 3) * 8))
    data = {"shape": [1, 256, 256], "samples": batch, "val_fraction": 0}
    return tiny(model={"layers": layers}, data=data, train={"batch_size": batch, "epochs": 60})


@pytest.mark.whole_gpu
def test_two_runs_share_a_gpu_inside_their_limits(work, gpu):
    config = work.config(hungry(gpu, 0.3) | {"devices": {"memory_limit": "40%"}})
    before = used_mib(gpu)
    runs = [work.start("--config", config, "--gpus", gpu["uuid"], "--json") for _ in range(2)]
    most = 0
    while any(run.poll() is None for run in runs):
        most = max(most, used_mib(gpu) - before)
        time.sleep(0.05)
    outputs = [run.communicate() for run in runs]
    print("most used:", most, [json.loads(out)["peak_device_mib"] for out, _ in outputs])
    assert [run.returncode for run in runs] == [0, 0]
    assert 0.5 < most / gpu["memory_mib"] <= 0.8
    assert sum("used by another gputrain run" in err for _, err in outputs) == 1


@pytest.mark.whole_gpu
@pytest.mark.parametrize(("part", "limit"), [(1.2, "null"), (0.3, "10%")])
def test_running_out_of_memory_suggests_what_works(work, gpu, part, limit):
    config = hungry(gpu, part) | {"devices": {"memory_limit": yaml.safe_load(limit)}}
    flags = ["--gpus", gpu["uuid"], "--set", "train.epochs=2", "--set", "train.recompute=false"]
    message = work.train(config, *flags, code=1).err
    assert re.search(r"out of memory: the step needs [\d.]+ GiB", message)
    run = work.train(config, *flags, "--set", re.search(r"train.accumulate=\d+", message)[0])
    assert run.json["peak_device_mib"] <= gpu["memory_mib"] * (1 if limit == "null" else 0.1)


def causes(run):
    print(run.json["step_split_ms"], run.json["diagnosis"])
    return [finding["cause"] for finding in run.json["diagnosis"]]


def bench_run(work, gpu, name, *flags):
    return work.train(ROOT / f"configs/bench/{name}.yaml", "--gpus", gpu["uuid"], *flags)


@pytest.mark.whole_gpu
def test_a_run_that_starts_as_another_ends_finds_the_card_idle(work, gpu):
    only_this_card = {"CUDA_VISIBLE_DEVICES": gpu["uuid"]}
    for _ in range(3):
        assert work.train(tiny(), "--gpus", "auto", env=only_this_card).json["status"] == "completed"


@pytest.mark.whole_gpu
def test_a_healthy_run_gets_no_diagnosis(work, gpu):
    run = bench_run(work, gpu, "resnet50", "--set", "train.max_steps=40")
    assert causes(run) == []
    assert sum(run.json["step_split_ms"].values()) == pytest.approx(run.json["step_ms"], rel=0.01)


@pytest.mark.whole_gpu
def test_a_small_model_is_diagnosed(work, gpu):
    assert causes(bench_run(work, gpu, "mlp")) == ["too_small"]


@pytest.mark.whole_gpu
def test_large_inputs_are_diagnosed(work, gpu):
    model = {"layers": [{"avg_pool": 8}, "flatten", {"linear": "auto"}]}
    config = tiny(model=model, data={"shape": [3, 512, 512], "samples": 128, "val_fraction": 0})
    config["train"] = {"batch_size": 128, "epochs": 2000}
    assert causes(work.train(config, "--gpus", gpu["uuid"])) == ["data_loading"]


@pytest.mark.whole_gpu
def test_a_starved_worker_is_diagnosed(work, gpu):
    inherited = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(inherited)})
    hog = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    try:
        assert "too_few_cpu_cores" in causes(bench_run(work, gpu, "mlp"))
    finally:
        hog.kill()
        hog.wait()
        os.sched_setaffinity(0, inherited)


@pytest.mark.whole_gpu
def test_another_process_is_diagnosed(work, gpu):
    config = work.config(tiny(train={"epochs": 10**7, "validate_every": "5000 steps"}), "other.yaml")
    with work.start("--config", config, "--gpus", gpu["uuid"], "--set", "optimizer.lr=0") as other:
        try:
            assert any("val_loss" in line for line in other.stderr)
            assert causes(bench_run(work, gpu, "resnet9", "--set", "train.max_steps=300")) == ["shared_gpu"]
            worker = int(Path(f"/proc/{other.pid}/task/{other.pid}/children").read_text())
            os.kill(worker, signal.SIGSTOP)
            try:
                assert causes(bench_run(work, gpu, "resnet9")) == []  # an idle context slows nothing
            finally:
                os.kill(worker, signal.SIGCONT)
        finally:
            other.kill()


@pytest.mark.whole_gpu
def test_waiting_for_other_ranks_is_diagnosed(work, gpu):
    two = ["--set", "devices.ranks_per_gpu=2"]
    assert "gradient_exchange" in causes(bench_run(work, gpu, "mlp", *two, "--set", "train.max_steps=150"))
    uneven = hungry(gpu, 0.3) | {"devices": {"shares": [15, 1]}}
    assert "slower_rank" in causes(
        work.train(uneven, "--gpus", gpu["uuid"], *two, "--set", "train.epochs=12")
    )


def test_a_steady_step_neither_allocates_nor_synchronises(work, gpu):
    trace = work.path / "trace"
    library = BUILD / "libgputrain-kernel-trace.so"
    if not library.exists():
        pytest.skip("needs CUPTI")
    env = {"CUDA_INJECTION64_PATH": str(library), "GPUTRAIN_TRACE": str(trace)}
    work.train(ROOT / "configs/bench/lenet.yaml", "--gpus", gpu["uuid"], env=env)
    rows = (line.split("\t") for line in Path(f"{trace}.calls").read_text().split("\n")[:-1])
    calls = [name.split("_")[0] for _, name in sorted((int(start), name) for start, _, name in rows)]
    launches = [i for i, name in enumerate(calls) if name == "cudaGraphLaunch"]
    steady = Counter(calls[launches[-1700] : launches[-100]])
    print(steady)
    # Every 16 steps the host waits for the event of 16 steps before, so the GPU never runs dry.
    allowed = {"GraphLaunch": 1600, "EventRecord": 100, "EventSynchronize": 100}
    assert {name: count for name, count in steady.items() if name.startswith("cuda")} == {
        f"cuda{name}": count for name, count in allowed.items()
    }
    assert not [name for name in steady if re.search("Alloc|Memcpy|(Stream|Ctx)Synchronize", name)]


def test_fp16_ranks_skip_the_same_steps(work, gpu_ranks):
    train = {"precision": "fp16", "epochs": 6, "class_weights": {0: 1000}}  # overflows at first
    run = work.train(tiny(train=train), *gpu_ranks(2))
    assert 0 < run.json["skipped_steps"] < run.json["steps"]
    assert len({re.search(r"CRC-32 is (\w+)", log)[1] for log in run.logs()}) == 1


@pytest.mark.whole_gpu
def test_two_benchmarks_run_on_one_gpu(work, gpu):
    benches = [work.start("bench", "--gpus", gpu["uuid"], "--json") for _ in range(2)]
    for bench in benches:
        (rank,) = json.loads(bench.communicate()[0])["ranks"]
        assert [step["workload"] for step in rank["steps"] if step["step_ms"] > 0] == WORKLOADS
        assert len(rank["hardware"]) >= 4
        assert all(0 < row["measured"] < (row["limit"] or 1e9) for row in rank["hardware"].values())
