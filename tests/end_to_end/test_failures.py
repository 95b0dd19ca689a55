"""Signals, deaths, hangs, full disks and rival runs."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from conftest import BUILD, tiny
from running import (
    STEPS,
    Live,
    assert_identical,
    checkpoint_steps,
    children_of,
    endless,
    experiment,
    is_running,
    record_of,
    resume,
    send,
    suspend,
    wait_until,
    wait_until_gone,
    wait_until_handled,
)


def assert_stopped_as_one(run):
    assert checkpoint_steps(run.folder) == [run.json["steps"]]
    assert len({re.search(r"CRC-32 is (\w+)", log)[1] for log in run.logs()}) == 1


def gpu_memory_mib():
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.run(query, capture_output=True, check=True).stdout.split()))


@pytest.fixture
def leaves_no_gpu_memory(request):
    on_gpu = request.node.callspec.params["ranks"] == "gpu" and request.getfixturevalue("gpu")
    before = gpu_memory_mib() if on_gpu else 0
    yield
    if on_gpu:
        wait_until(lambda: gpu_memory_mib() <= before)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP"])
@pytest.mark.parametrize("target", ["launcher", "worker", "all"])
def test_a_signal_stops_every_rank_at_one_step(work, name, target):
    run = Live(work, endless(), "--cpu", 3).until()
    pids = {"launcher": [run.pid], "worker": run.workers[2:], "all": [run.pid, *run.workers]}[target]
    send(pids, getattr(signal, name))
    assert_stopped_as_one(run.end(75))


def test_repeated_sigterms_do_not_spoil_the_checkpoint(work, ranks):
    run = Live(work, endless(validate_every="200 steps"), *ranks(2)).until()
    for _ in range(20):
        send([run.pid, *run.workers], signal.SIGTERM)
        time.sleep(0.005)
    assert_stopped_as_one(run.end(75))


def test_a_signal_during_the_start_stops_before_the_first_step(work):
    os.mkfifo(work.path / "slow.npy")
    files = work.arrays("a", [[0.0], [1.0]] * 20, [0, 1] * 20)
    run = Live(work, tiny(data={"format": "npy", "train": files | {"inputs": "slow.npy"}}), "--cpu", 2)
    with open(work.path / "slow.npy", "wb") as pipe:
        run.launcher.terminate()
        wait_until_handled(run.pid, signal.SIGTERM)
        pipe.write((work.path / files["inputs"]).read_bytes())
    assert run.end(75).json["steps"] == 0
    assert resume(work, "--cpu", 1, "--set", f"data.train.inputs={files['inputs']}").json["steps"] == 6


def test_a_signal_during_the_start_calls_off_an_overwrite(work):
    files = work.arrays("a", [[0.0], [1.0]] * 20, [0, 1] * 20)
    earlier = work.train(tiny())
    os.mkfifo(work.path / "slow.npy")
    config = tiny(data={"format": "npy", "train": files | {"inputs": "slow.npy"}})
    run = Live(work, config, "--cpu", 1, "--overwrite", folder=earlier.folder)
    with open(work.path / "slow.npy", "wb") as pipe:
        run.launcher.terminate()
        wait_until_handled(run.pid, signal.SIGTERM)
        pipe.write((work.path / files["inputs"]).read_bytes())
    run.end(75)
    assert json.loads((earlier.folder / "summary.json").read_text()) == earlier.json


def test_nohup_holds(work):
    run = Live(work, experiment(), "--cpu", 2, prefix=["nohup"]).until()
    send([run.pid, *run.workers], signal.SIGHUP)
    assert run.end(0).json["steps"] == STEPS


def test_a_closed_pipe_does_not_spoil_the_checkpoint(work):
    run = Live(work, endless(), "--cpu", 1).until()
    run.launcher.stderr.close()
    run.launcher.stdout.close()
    run.launcher.send_signal(signal.SIGINT)
    assert run.launcher.wait(60) == 75
    assert checkpoint_steps(run.folder)


def test_a_second_ctrl_c_quits_at_once(work):
    run = Live(work, endless(), "--cpu", 2).until()
    workers = run.workers
    suspend(workers[1:])  # so that the stop cannot complete
    run.launcher.send_signal(signal.SIGINT)
    wait_until_handled(run.pid, signal.SIGINT)
    time.sleep(0.1)  # two signals within 50 ms count as one
    run.launcher.send_signal(signal.SIGINT)
    run.end(-signal.SIGINT)
    send(workers, signal.SIGCONT)
    wait_until_gone(workers)


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.whole_gpu
def test_a_killed_rank_is_named_and_ends_the_run(work, ranks, rank, leaves_no_gpu_memory):
    run = Live(work, endless(), *ranks(3)).until()
    workers = run.workers
    os.kill(workers[rank], signal.SIGKILL)
    killed = time.monotonic()
    err = run.end(1).err
    assert time.monotonic() - killed < 5
    device = r"(the CPU|GPU \d+ \(.+\))"
    assert re.search(rf"error: rank {rank} on {device} of {socket.gethostname()} was killed by signal 9", err)
    assert "lost the connection" not in err
    assert not any(map(is_running, workers))


@pytest.mark.whole_gpu
def test_a_suspended_rank_is_named_after_the_timeout(work, ranks, leaves_no_gpu_memory):
    run = Live(work, endless(timeout="4s"), *ranks(3)).until()
    workers = run.workers
    suspended = time.monotonic()
    os.kill(workers[1], signal.SIGSTOP)
    assert re.search(r"error: rank 1 on .* stopped answering", run.end(1).err)
    assert 3.5 < time.monotonic() - suspended < 9
    assert not any(map(is_running, workers))


def test_a_rank_that_lives_but_hangs_is_named(work):
    run = Live(work, endless(timeout="2s"), "--cpu", 2).until()
    wait_until((run.folder / "best.safetensors").exists)
    suspend([run.pid, *run.workers])
    step = json.loads((run.folder / "metrics.jsonl").read_text().splitlines()[-1])["step"]
    for later in range(step - 20, step + 20_000):  # opening a pipe that nobody reads blocks for good
        os.mkfifo(run.folder / f"checkpoints/step-{later}.safetensors.partial")
    send(run.workers, signal.SIGTERM)
    send([run.pid, *run.workers], signal.SIGCONT)
    assert re.search(r"error: rank 0 on .* got stuck while saving", run.end(1).err)


def test_suspending_the_whole_run_is_no_hang(work):
    run = Live(work, experiment(timeout="2s"), "--cpu", 2).until()
    suspend([run.pid, *run.workers])
    time.sleep(3)
    send([run.pid, *run.workers], signal.SIGCONT)
    assert run.end(0).json["steps"] == STEPS


@pytest.mark.unsanitized
def test_a_validation_longer_than_the_timeout_is_progress(work):
    def seconds_with(layers):
        config = tiny(
            model={
                "layers": [{"conv": {"channels": 32, "kernel": 3, "padding": 1}}] * layers
                + ["flatten", {"linear": "auto"}]
            },
            data={"shape": [1, 16, 16], "samples": 2000, "val_fraction": 0.99},
            train={"max_steps": 1, "batch_size": 4, "timeout": "1s"},
        )
        summary = work.train(config, "--cpu", "2").json
        return summary["total_s"] - summary["first_step_s"]

    assert any(seconds_with(2**doublings) > 1.5 for doublings in range(1, 10))


@pytest.mark.whole_gpu
def test_no_worker_outlives_a_killed_launcher(work, ranks, leaves_no_gpu_memory):
    run = Live(work, endless(), *ranks(2)).until()
    workers = run.workers
    run.launcher.kill()
    assert len(workers) == 2
    wait_until_gone(workers)


def test_restarts_recover_from_a_crash_and_a_hang(work):
    config = experiment(timeout="2s", max_steps=1500)
    config["output"]["checkpoint_every"] = "4 steps"
    run = Live(work, config, "--cpu", 2, "--max-restarts", 2).until("step 20 ")
    os.kill(run.workers[0], signal.SIGKILL)
    run.until("restart 1 of 2, since rank 0 .* was killed").until()
    os.kill(run.workers[1], signal.SIGSTOP)
    result = run.until("restart 2 of 2, since rank 1 .* stopped answering").end(0)
    assert result.json["restarts"] == 2
    assert result.json["resumed_from_step"] > 0
    assert_identical(run.folder, work.train(config, "--cpu", "2").folder)


def test_two_gpu_ranks_restart_after_a_kill(work, gpu_ranks):
    config = experiment()
    config["output"]["checkpoint_every"] = "4 steps"
    run = Live(work, config, *gpu_ranks(2), "--max-restarts", 1).until("step 20 ")
    os.kill(run.workers[1], signal.SIGKILL)
    result = run.until("restart 1 of 1, since rank 1 .* was killed").end(0)
    assert result.json["resumed_from_step"] > 0
    assert_identical(run.folder, work.train(config, *gpu_ranks(2)).folder)


def test_restarts_run_out(work):
    run = Live(work, endless(), "--cpu", 1, "--max-restarts", 1).until()
    os.kill(run.workers[0], signal.SIGKILL)
    run.until("restart 1 of 1").until()
    os.kill(run.workers[0], signal.SIGKILL)
    assert "restart 2" not in run.end(1).err


def test_a_loss_that_is_not_finite_is_not_restarted(work):
    config = tiny(train={"epochs": 50}, optimizer={"name": "sgd", "lr": 1e25})
    err = work.train(config, "--cpu", "2", "--max-restarts", "3", code=1).err
    assert "stopped being finite" in err
    assert "restart" not in err


def test_a_full_disk_is_named_and_harms_no_checkpoint(work):
    disk = work.path / "disk"
    disk.mkdir()
    inside = work.namespace("--mount")
    subprocess.run([*inside, "mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)
    model = {"layers": ["flatten", {"linear": 1000}, {"linear": "auto"}]}
    config = tiny(model=model, data={"val_fraction": 0}, output={"checkpoint_every": "1 epoch", "keep": 1})
    flags = ["--config", work.config(config), "--cpu", 1, "--output", disk / "run", "--json", "--resume"]
    work.command(*flags, prefix=inside)
    seen = Path(f"/proc/{inside[2]}/root{disk}")
    free = os.statvfs(seen)
    (seen / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize - 120_000))

    longer = [*flags, "--set", "train.epochs=20", "--max-restarts", 2]
    err = work.command(*longer, prefix=inside, code=1).err
    assert re.search(r"error: cannot write .*step-18.*: No space left on device", err), err
    assert "restart" not in err
    assert [path.name for path in (seen / "run/checkpoints").iterdir()] == ["step-12.safetensors"]
    (seen / "filler").unlink()
    assert work.command(*longer, prefix=inside).json["resumed_from_step"] == 12


def test_of_runs_that_start_together_one_gets_the_folder(work):
    dead = Live(work, endless(), "--cpu", 1).until()
    dead.launcher.kill()
    dead.launcher.wait()
    runs = [work.start(*dead.arguments, "--cpu", 1, "--resume") for _ in range(6)]
    wait_until(lambda: sum(run.poll() is None for run in runs) <= 1)
    losers = [run for run in runs if run.poll() is not None]
    assert [run.returncode for run in losers] == [2] * 5
    assert all("in use by another run" in run.stderr.read() for run in losers)


def test_an_owner_on_another_machine_holds_the_folder_while_it_lives(work):
    """From another PID namespace only the heartbeat shows, as from another node."""
    elsewhere = work.unshare("--pid", "--fork", "--kill-child", "--mount-proc")
    first = Live(work, endless(), "--cpu", 1, prefix=elsewhere).until()
    assert "in use by another run" in resume(work, "--cpu", 1, code=2).err

    (launcher,) = children_of(first.pid)
    suspend([launcher])
    second = Live(work, endless(), "--cpu", 1, "--resume").until()
    os.kill(launcher, signal.SIGCONT)
    assert "lost its folder" in first.end(1).err
    assert second.stop().json["status"] == "stopped"
    steps = second.folder.joinpath("metrics.jsonl").read_text().count("val_loss")
    assert steps == json.loads((second.folder / "summary.json").read_text())["steps"] // 20


def test_a_run_on_one_node_listens_on_no_outside_address(work, ranks):
    run = Live(work, endless(), *ranks(2)).until()
    listeners = work.tcp_sockets([run.pid, *run.workers], "listening")
    assert all(address.startswith(("127.", "::1")) for address, _ in listeners)


@pytest.mark.unsanitized
def test_memory_stays_flat_over_ten_times_the_run(work, ranks):
    def resident_kib(pid):
        return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])

    config = endless(validate_every="1 epoch")
    config["model"] = {"layers": ["flatten", {"linear": 500}, "relu", {"linear": "auto"}]}
    config["output"] = {"log_every": 1, "checkpoint_every": "10 epochs"}
    run = Live(work, config, *ranks(1))
    early = [resident_kib(pid) for pid in [run.until("epoch 500 ").pid, *run.workers]]
    late = [resident_kib(pid) for pid in [run.until("epoch 5000 ").pid, *run.workers]]
    print(f"ours early {early} KiB, late {late} KiB")
    assert all(after - before < 2048 for before, after in zip(early, late, strict=True))


def test_a_suspended_worker_does_not_outlive_its_launcher(work):
    run = Live(work, endless(), "--cpu", 2).until()
    workers = run.workers
    suspend(workers)
    run.launcher.kill()
    wait_until_gone(workers)


def test_a_failure_quotes_nothing_from_an_earlier_attempt(work):
    Live(work, endless(), "--cpu", 1).until().stop()
    run = Live(work, endless(), "--cpu", 1, "--resume").until()
    send(run.workers, signal.SIGKILL)
    assert "last line" not in run.end(1).err


def test_ctrl_c_is_answered_while_the_data_loads(work):
    os.mkfifo(work.path / "table.csv")
    run = Live(work, tiny(data={"format": "csv", "train": "table.csv", "target": "y"}), "--cpu", 1)
    with open(work.path / "table.csv", "w") as pipe:
        run.launcher.send_signal(signal.SIGINT)
        run.until("stopping once the data is loaded")
        pipe.write("x,y\n" + "1,a\n2,b\n" * 10)
    assert run.end(75).json["steps"] == 0


@pytest.mark.unsanitized
def test_a_stop_leaves_a_long_validation_to_the_resume(work):
    config = tiny(
        data={"samples": 2000, "val_fraction": 0.9},
        train={"epochs": 1000, "batch_size": 2, "validate_every": "1 step"},
    )
    config["model"] = {
        "layers": [{"upsample": 8}, {"conv": {"channels": 8, "kernel": 3}}, "flatten", {"linear": "auto"}]
    }
    run = Live(work, config, "--cpu", 2).until()
    # The ranks spend nearly all their time validating, and the pause makes this validation a long one.
    wait_until(lambda: len(record_of(run.folder)) > 3)
    suspend(run.workers)
    send(run.workers, signal.SIGINT)
    time.sleep(1.1)
    send(run.workers, signal.SIGCONT)
    steps = run.end(75).json["steps"]
    assert [line["step"] for line in record_of(run.folder) if "val_loss" in line] in (
        list(range(1, steps)),
        list(range(1, steps + 1)),
    )
    Live(work, config, "--cpu", 1, "--resume").until().stop()
    validated = [line["step"] for line in record_of(run.folder) if "val_loss" in line]
    assert validated == list(range(1, len(validated) + 1))


def test_a_failed_link_is_named_at_once(work, gpu):
    env = {
        "LD_PRELOAD": str(BUILD / "stand-in/libnccl-fault.so.1"),
        "STAND_IN_LINK_DOWN": str(work.path / "down"),
    }
    run = Live(
        work,
        endless(),
        "--gpus",
        gpu["uuid"],
        "--set",
        "devices.ranks_per_gpu=2",
        env=env | {"NCCL_NET": "IB"},
    ).until()
    (work.path / "down").touch()
    assert "NCCL failed on a link" in run.end(1).err
