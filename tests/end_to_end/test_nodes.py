"""Several launchers in one run: started by hand, by mpirun and by torchrun."""

import json
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time

import numpy as np
import pytest
from conftest import GPUTRAIN, Result, load_file, tiny
from running import (
    PLAIN,
    assert_identical,
    assert_same_weights,
    checkpoint_steps,
    children_of,
    endless,
    experiment,
    send,
    suspend,
    wait_until,
    wait_until_gone,
)

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]


class Nodes:
    def __init__(self, work, config, count=2, host="127.0.0.1"):
        self.work, self.count, self.port = work, count, work.reserve_port()
        self.folder = work.path / "run"
        self.flags = ["--config", work.config(config), "--json", "--rendezvous", f"{host}:{self.port}"]
        self.launchers = {}

    def start(self, rank, *flags, output="run", count=None, **options):
        device = [] if {"--cpu", "--gpus"} & set(flags) else ["--cpu", 1]
        place = ["--nodes", count or self.count, "--node-rank", rank, "--output", output]
        self.launchers[rank] = self.work.start(*self.flags, *place, *device, *flags, **options)
        return self

    def start_all(self, *flags):
        for rank in reversed(range(self.count)):
            self.start(rank, *flags)
        return self

    def until(self, pattern="val_loss"):
        assert any(re.search(pattern, line) for line in self.launchers[0].stderr)
        return self

    def end(self, code):
        results = []
        for _, launcher in sorted(self.launchers.items()):
            results.append(Result(code, *launcher.communicate(timeout=120), self.folder))
            assert launcher.returncode == code, results[-1].err
        return results


def test_nodes_started_by_hand_train_as_one_machine_would(work):
    first, second = Nodes(work, experiment(max_steps=30)).start(1, "--cpu", 2).start(0).end(0)
    assert first.json == second.json
    assert len(first.logs()) == first.json["world_size"] == 3
    assert not list(first.folder.glob(".*"))
    assert_identical(first.folder, work.train(experiment(max_steps=30), "--cpu", "3").folder)


def test_two_nodes_train_through_nccl(work, gpu):
    config = experiment(PLAIN, max_steps=30)
    nodes = Nodes(work, config)
    for rank in range(2):
        site = {
            "NCCL_HOSTID": f"node{rank}",
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_RAS_ENABLE": "0",
            "NCCL_DEBUG": "INFO",
        }
        nodes.start(rank, "--gpus", gpu["uuid"], env=site)
    run, _ = nodes.end(0)
    assert (run.json["backend"], run.json["world_size"]) == ("cuda", 2)
    assert all("nNodes 2" in log for log in run.logs()), run.logs()
    assert_identical(
        run.folder, work.train(config, "--gpus", gpu["uuid"], "--set", "devices.ranks_per_gpu=2").folder
    )


def test_a_signal_to_one_node_stops_all_and_they_resume(work):
    nodes = Nodes(work, experiment(max_steps=2500)).start_all().until()
    nodes.launchers[1].terminate()
    steps = nodes.end(75)[0].json["steps"]
    assert checkpoint_steps(nodes.folder) == [steps]
    assert nodes.start_all("--resume").end(0)[1].json["resumed_from_step"] == steps
    assert_identical(nodes.folder, work.train(experiment(max_steps=2500), "--cpu", "2").folder)


@pytest.mark.parametrize(
    ("node", "victim", "cause"),
    [
        (2, "worker", "rank 2 on the CPU .* killed by signal 9"),
        (2, "launcher", "task 2 on .* ended"),
        (0, "launcher", "task 0 on .* ended"),
    ],
)
def test_a_death_on_any_node_ends_all(work, node, victim, cause):
    nodes = Nodes(work, endless(), 3).start_all().until()
    workers = [children_of(nodes.launchers[rank].pid)[0] for rank in range(3)]
    os.kill(workers[node] if victim == "worker" else nodes.launchers.pop(node).pid, signal.SIGKILL)
    killed = time.monotonic()
    assert all(re.search(f"error: {cause}", result.err) for result in nodes.end(1))
    assert time.monotonic() - killed < 5
    wait_until_gone(workers)


def test_a_restart_spans_the_nodes(work):
    config = experiment(max_steps=2500)
    config["output"]["checkpoint_every"] = "50 steps"
    nodes = Nodes(work, config).start_all("--max-restarts", 1).until("step 60 ")
    send(children_of(nodes.launchers[1].pid), signal.SIGKILL)
    assert nodes.end(0)[1].json["restarts"] == 1
    assert_identical(nodes.folder, work.train(config, "--cpu", "2").folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            "optimizer.lr=0.5",
            "another config than task 0\n  optimizer.lr is 0.5 in task 1 and 0.001 in task 0",
        ),
        ("data.train.inputs=b-x.npy", "other data than task 0\n  the checksum of the training inputs"),
        ("data.train.inputs=absent.npy", "No such file or directory"),
        ("train.epoch=1", "unknown key 'train.epoch'"),
    ],
)
def test_nodes_that_differ_are_refused_before_anything_is_written(work, change, message):
    random = np.random.default_rng(0)
    files = [work.arrays(name, random.random((40, 3)), np.arange(40) % 2) for name in "ab"]
    nodes = Nodes(work, tiny(data={"format": "npy", "train": files[0]})).start(0).start(1, "--set", change)
    assert all(message in result.err for result in nodes.end(2))
    assert not nodes.folder.exists()


def test_node_counts_that_differ_are_refused(work):
    assert all(
        "expects 3 nodes" in result.err for result in Nodes(work, tiny()).start(0).start(1, count=3).end(2)
    )


def wait_for_rendezvous_file(folder):
    (file,) = wait_until(lambda: list(folder.glob(".meeting-????????")))
    return file


def test_another_version_is_refused(work):
    nodes = Nodes(work, tiny()).start(0)
    token = wait_for_rendezvous_file(nodes.folder).read_bytes().split()[1]
    with socket.create_connection(("127.0.0.1", nodes.port)) as peer:
        peer.sendall(token.ljust(128, b"\0") + b"9.9.9 1 2".ljust(64, b"\0"))
        assert "task 1 runs gputrain 9.9.9" in nodes.end(2)[0].err
        assert b"one version on all nodes" in peer.recv(4096, socket.MSG_WAITALL)


def test_strangers_are_dropped_and_learn_no_secret(work):
    nodes = Nodes(work, tiny()).start(0)
    rendezvous_file = wait_for_rendezvous_file(nodes.folder)
    assert stat.S_IMODE(rendezvous_file.stat().st_mode) == 0o600
    silent = [socket.create_connection(("127.0.0.1", nodes.port)) for _ in range(150)]
    for message in (b"GET / HTTP/1.1\r\n" * 12, b"\xff" * 192, bytes(128) + b"0.1.0 1 2".ljust(64, b"\0")):
        with socket.create_connection(("127.0.0.1", nodes.port)) as stranger:
            stranger.sendall(message)
            heard = stranger.recv(4096, socket.MSG_WAITALL)
        assert len(heard) == 64
        assert rendezvous_file.read_bytes().split()[1] not in heard
    assert nodes.start(1).end(0)[0].json["world_size"] == 2
    for connection in silent:
        connection.close()


def test_what_a_killed_rendezvous_leaves_does_no_harm(work):
    nodes = Nodes(work, tiny()).start(0)
    leftover = wait_for_rendezvous_file(nodes.folder)
    nodes.launchers[0].kill()
    nodes.launchers[0].wait()
    with socket.create_server(("127.0.0.1", nodes.port)) as old_address:
        old_address.settimeout(60)
        nodes.start(1)
        old_address.accept()[0].close()  # node 1 has read the leftover file
    assert leftover.exists()
    assert nodes.start(0).end(0)[0].json["world_size"] == 2


def test_a_timeout_names_who_is_missing(work):
    nodes = Nodes(work, tiny(train={"timeout": "2s"}), 4).start(0)
    wait_for_rendezvous_file(nodes.folder)
    coordinator = nodes.launchers[0].pid
    suspend([coordinator])  # which stops its clock, however long node 2 takes to start
    nodes.start(2, "--set", "train.timeout=5m")
    wait_until(lambda: work.tcp_sockets([nodes.launchers[2].pid], "connected"))
    os.kill(coordinator, signal.SIGCONT)
    assert all("2 tasks of 4 did not come: number 1, 3" in result.err for result in nodes.end(1))


def test_a_signal_ends_the_wait(work):
    nodes = Nodes(work, tiny()).start(0)
    wait_for_rendezvous_file(nodes.folder)
    nodes.launchers[0].terminate()
    nodes.end(75)
    assert not nodes.folder.exists()


def test_a_folder_that_is_not_shared_is_named_or_needs_a_token(work):
    nodes = (
        Nodes(work, tiny())
        .start(0, "--set", "train.timeout=1s")
        .start(1, "--set", "train.timeout=1s", output="other")
    )
    assert all("all nodes must share the folder" in result.err for result in nodes.end(1))
    secret = {"GPUTRAIN_TOKEN": "correct horse"}
    wrong = nodes.start(0, env=secret).start(1, output="other", env={"GPUTRAIN_TOKEN": "wrong"}).launchers[1]
    assert "GPUTRAIN_TOKEN" in wrong.communicate(timeout=120)[1]
    assert wrong.returncode == 1
    assert nodes.start(1, output="other", env=secret).end(0)[1].json["world_size"] == 2


def launch(work, launcher, *flags):
    process = work.spawn(*launcher, GPUTRAIN, "--config", "run.yaml", "--cpu", 1, "--json", *flags)
    out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    return out


@pytest.fixture(params=["mpirun", "torchrun"])
def three_tasks(request, work):
    """In a network of their own, since both launchers listen on every interface."""
    if request.param == "torchrun":
        request.getfixturevalue("torch")
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--no-python",
            "--nproc-per-node=3",
            "--master-addr=127.0.0.1",
        ]
    elif shutil.which("mpirun"):
        command = [*MPIRUN, "-n", 3]
    else:
        pytest.skip("needs Open MPI")
    return [*work.network(), *command]


def test_mpirun_and_torchrun_train_one_run(work, three_tasks):
    local = work.train(tiny(), "--cpu", "3")
    summary = json.loads(launch(work, three_tasks))  # which is all that they print
    assert [str(path) for path in (work.path / "runs").iterdir()] == [summary["folder"]]
    assert_same_weights(load_file(f"{summary['folder']}/model.safetensors"), local.weights)
    assert launch(work, three_tasks, "--standalone").count('"world_size": 1') == 3
    assert len(list((work.path / "runs").iterdir())) == 4


def as_mpi_task(rank, count, on_one_node):
    sizes = {"SIZE": count, "RANK": rank, "LOCAL_SIZE": count if on_one_node else 1}
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in sizes.items()}


def test_tasks_on_one_node_listen_on_loopback_only(work):
    coordinator = work.start("--config", work.config(tiny()), "--cpu", 1, env=as_mpi_task(0, 2, True))
    wait_for_rendezvous_file(work.path / "runs")
    assert [address for address, _ in work.tcp_sockets([coordinator.pid], "listening")] == ["127.0.0.1"]


@pytest.fixture
def two_hosts(work):
    first = work.network()
    second = work.namespace("--net", within=first)
    commands = [
        (first, f"link add wire type veth peer name wire netns {second[2]}"),
        *[(host, f"address add 10.9.0.{i + 1}/24 dev wire") for i, host in enumerate([first, second])],
        *[(host, f"link set {name} up") for host in (first, second) for name in ("lo", "wire")],
    ]
    for host, command in commands:
        subprocess.run([*host, "ip", *command.split()], check=True)
    return first, second


def test_hosts_find_each_other_with_no_address_given(work, two_hosts):
    local = work.train(tiny(), "--cpu", "2")
    flags = ["--config", "run.yaml", "--cpu", 1, "--output", "run"]
    tasks = [
        work.start(*flags, prefix=host, env=as_mpi_task(i, 2, False)) for i, host in enumerate(two_hosts)
    ]
    assert [task.wait(60) for task in tasks] == [0, 0]
    assert_identical(work.path / "run", local.folder)


def test_cutting_the_link_ends_both_hosts(work, two_hosts):
    nodes = Nodes(work, endless(timeout="3s"), host="10.9.0.1")
    nodes.start(0, prefix=two_hosts[0]).start(1, prefix=two_hosts[1]).until()
    subprocess.run([*two_hosts[1], "ip", "link", "set", "wire", "down"], check=True)
    cut = time.monotonic()
    first, second = nodes.end(1)
    assert time.monotonic() - cut < 3 + 1.5
    assert re.search("error: (rank|task) 1 .* stopped answering", first.err)
    assert re.search("error: task 0 .* stopped answering", second.err)


def test_64_tasks_meet_and_train(work):
    config = tiny(data={"samples": 300}, train={"batch_size": 128})
    local = work.train(config, "--cpu", "64")
    flags = ["--config", "run.yaml", "--cpu", 1, "--output", "run"]
    tasks = [work.start(*flags, env=as_mpi_task(rank, 64, True)) for rank in range(64)]
    assert [task.wait(200) for task in tasks] == [0] * 64
    assert_identical(work.path / "run", local.folder)


def test_agents_prepare_the_data_as_the_coordinators_checkpoint_says(work):
    from pictures import config_for, fill

    config = config_for(fill(work.path / "pets"))
    del config["train"]["batch_size"]
    Nodes(work, config).start_all().end(0)
    (work.path / "pets/cat/1.jpg").unlink()
    resumed = Nodes(work, config).start_all("--resume", "--set", "train.epochs=5").end(0)[0]
    assert (resumed.json["resumed_from_step"], resumed.json["steps"]) == (3, 5)
