"""Every way to launch under a real Slurm, whose two nodes have four made-up GPUs each."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from conftest import BUILD, ROOT, Workspace, load_file, tiny
from manual import commands_of, follow
from running import (
    PLAIN,
    assert_identical,
    assert_same_weights,
    checkpoint_steps,
    children_of,
    endless,
    experiment,
    has_pending,
    send,
    suspend,
    wait_until,
    wait_until_handled,
)
from stand_in import Machine, Pool

PLAN = "gputrain --config run.yaml --dry-run --json"
TRAIN = "gputrain --config run.yaml --cpu 1 --json"


@pytest.fixture(scope="module")
def slurm_conf():
    if not all(
        shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
        for name in ("slurmctld", "slurmd", "munged", "sbatch", "ss")
    ):
        pytest.skip("needs Slurm")
    script = Path(__file__).with_name("local-slurm")
    env = os.environ | {"LOCAL_SLURM_PORT": str(17000 + os.getpid() % 1000 * 4)}
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
        yield subprocess.run(
            [script, "start", folder], env=env, stdout=subprocess.PIPE, text=True, check=True
        ).stdout.strip()
        subprocess.run([script, "stop", folder], env=env, check=True)


class Cluster:
    def __init__(self, work, conf):
        self.work = work
        work.env |= {
            "SLURM_CONF": conf,
            "PATH": f"{BUILD}:{work.env['PATH']}",
            "GPUTRAIN_ADDRESS": "127.0.0.1",
        }
        work.config(tiny())
        # While the last test's job is still ending, Slurm would place this one's on other nodes or GPUs.
        wait_until(lambda: self.shell("sinfo -h -o '%t %D'").split() == ["idle", "2"], 60, 0.1)

    def shell(self, command, code=0):
        process = self.work.spawn("bash", "-c", command)
        out, err = process.communicate(timeout=200)
        assert process.returncode == code, out + err
        return out if code == 0 else out + err

    def field(self, job, name):
        return re.findall(rf"\b{name}=(\S+)", self.shell(f"scontrol show job {job}"))

    def wait(self, job, state="COMPLETED"):
        wait_until(
            lambda: not {"PENDING", "RUNNING", "COMPLETING"} & set(self.field(job, "JobState")), 100, 0.2
        )
        assert set(self.field(job, "JobState")) == {state}, [
            Path(log).read_text() for log in self.field(job, "StdOut")
        ]

    def batch(self, options, script, state="COMPLETED"):
        """Returns the job's stdout, or its stderr if it is meant to fail."""
        job = self.shell(
            f"sbatch --parsable -o %j.out -e %j.err {options} --wrap {shlex.quote(script)}"
        ).strip()
        self.wait(job, state)
        return (self.work.path / f"{job}.{'out' if state == 'COMPLETED' else 'err'}").read_text()

    def submit(self, *arguments):
        return self.work.command("submit", "--config", "run.yaml", "--cpu", 1, "--json", *arguments).json

    def run_now(self, job, restarts=1):
        """Skips a requeued job's wait, but for the moment in which Slurm would refuse its credential."""
        wait_until(
            lambda: (
                (self.field(job, "Restarts"), self.field(job, "JobState")) == ([str(restarts)], ["PENDING"])
            ),
            150,
            0.2,
        )
        self.shell(f"sleep 2; scontrol update job={job} StartTime=now")

    def folders(self):
        return sorted((self.work.path / "runs").iterdir())


@pytest.fixture
def cluster(work, slurm_conf):
    return Cluster(work, slurm_conf)


@pytest.fixture
def gpus(work, cluster, cuda_build):
    machine = Machine(work, ["ok"] * 4)
    work.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    return machine


def workers_of(folder):
    logs = {str(log) for log in folder.glob("logs/*")}
    owners = [int(lock.read_text().split()[2]) for lock in folder.glob(".lock-*")]
    return [pid for owner in owners for pid in children_of(owner) if os.readlink(f"/proc/{pid}/fd/1") in logs]


def hold(folder):
    """Suspends rank 0 once it is under way, so that a job lasts however fast the machine is."""
    metrics = folder / "metrics.jsonl"
    wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0)
    (worker,) = workers_of(folder)
    os.kill(worker, signal.SIGSTOP)
    return worker


def find_reader(pipe):
    """Returns the pid of another process that has the named pipe open, or None."""
    for pid in set(filter(str.isdigit, os.listdir("/proc"))) - {str(os.getpid())}:
        with contextlib.suppress(OSError):
            if any(link.readlink() == pipe for link in Path(f"/proc/{pid}/fd").iterdir()):
                return int(pid)
    return None


LONG = experiment(max_steps=6000, validate_every="50 steps")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("unbroken"), tmp_path_factory.mktemp("cache"))
    return {count: work.train(LONG, "--cpu", str(count)).folder for count in (1, 2)}


def assert_carried_on(folder, log, unbroken):
    assert_identical(folder, unbroken)
    assert 0 < json.loads((folder / "summary.json").read_text())["resumed_from_step"] < 6000
    assert [int(step) for step in re.findall(r"step (\d+)  val_loss", log)] == list(range(50, 6001, 50))


STYLES = {
    "plain": ("sbatch", "--gres=gpu:2", "", ["1:0", "1:1"], 1),
    "tasks that nobody starts": ("sbatch", "--ntasks-per-node=2 --gres=gpu:2", "", ["1:0", "1:1"], 1),
    "a task per GPU": ("sbatch", "--ntasks-per-node=2 --gres=gpu:2", "srun", ["1:0", "1:1"], 2),
    "--gpus-per-task": ("sbatch", "-N1 -n2 --gpus-per-task=1", "srun", ["1:0", "1:1"], 2),
    "--gpu-bind": (
        "sbatch",
        "-N1 -n4 --gres=gpu:4",
        "srun --gpu-bind=closest",
        ["1:0", "1:1", "1:2", "1:3"],
        4,
    ),
    "a task per node": ("sbatch", "-N2 --gres=gpu:2", "srun", ["1:0", "1:1", "2:0", "2:1"], 2),
    "cyclic": (
        "sbatch",
        "-N2 --ntasks-per-node=2 --gres=gpu:2",
        "srun -m cyclic",
        ["1:0", "2:0", "1:1", "2:1"],
        4,
    ),
    "uneven": ("srun", "-N2 --gpus=5", "", 5, 2),
    "salloc": ("salloc", "-N1 -n2 --gres=gpu:2", "srun", ["1:0", "1:1"], 2),
    "an array": ("sbatch", "--array=4 --gres=gpu:1", "", ["1:0"], 1),
    "a shard": ("sbatch", "--gres=shard:1", "", ["1:0"], 1),
}


@pytest.mark.parametrize("style", STYLES)
def test_each_launch_style_plans_and_trains(work, cluster, gpus, style):
    launcher, options, step, seats, tasks = STYLES[style]
    script = f"{step} {PLAN} > plan && {step} {TRAIN} > summary"
    if launcher == "srun":
        cluster.shell(f"srun {options} {PLAN} > plan && srun {options} {TRAIN} > summary")
    elif launcher == "salloc":
        cluster.shell(f"salloc {options} bash -c {shlex.quote(script)}")
    else:
        cluster.batch(options, script)
    plan, summary = (json.loads((work.path / name).read_text()) for name in ("plan", "summary"))
    found = [f"{rank['host'][-1]}:{rank['index']}" for rank in plan["ranks"]]
    assert len(set(found)) == seats if isinstance(seats, int) else found == seats
    assert not plan["warnings"] or all("differ but" in warning for warning in plan["warnings"])
    (folder,) = cluster.folders()
    assert re.fullmatch(r"run-[0-9a-f]{8}-\d+" + "_4" * (style == "an array"), folder.name)
    assert summary["world_size"] == tasks
    assert_same_weights(
        load_file(folder / "model.safetensors"), work.train(tiny(), "--cpu", str(tasks)).weights
    )


def test_each_task_opens_only_its_own_granted_gpu(cluster, gpus):
    other = cluster.shell("sbatch --parsable -w node1 --gres=gpu:2 --wrap 'exec sleep 100'").strip()
    wait_until(lambda: cluster.field(other, "JobState") == ["RUNNING"])
    gpus.launch(prefix=["srun", "-w", "node1", "-n2", "--gres=gpu:2"])
    assert sorted(gpus.contexts(2)) == [(2, [2, 3]), (3, [2, 3])]
    gpus.release()
    cluster.shell(f"scancel {other}")
    cluster.wait(other, "CANCELLED")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("srun", ["given no GPU", "--gres", "--cpu"]),
        ("srun -N2", ["given no GPU"]),
        ("salloc --gres=gpu:1", ["start gputrain with srun"]),
        ("srun -N1 -n2 --gres=gpu:1", ["2 tasks on node1 have 1 GPU", "ranks_per_gpu=2", "--standalone"]),
        ("srun -N1 -n2 --gres=shard:2", ["2 tasks on node1 have 1 GPU"]),
        ("srun -N1 -n2 --gres=gpu:2 --gpu-bind=none", ["granted 2 of the 4 GPUs", "--gpu-bind=none"]),
    ],
)
def test_what_cannot_work_is_refused_once_with_the_fix(work, cluster, gpus, command, words):
    err = cluster.shell(f"{command} gputrain --config run.yaml", code=3)
    assert len(re.findall("^error: ", err, re.MULTILINE)) == 1
    assert all(word in err for word in words), err
    assert not (work.path / "runs").exists()


def test_tasks_share_a_shard_when_asked(cluster, gpus):
    plan = json.loads(cluster.shell(f"srun -N1 -n2 --gres=shard:2 {PLAN} --set devices.ranks_per_gpu=2"))
    assert [rank["index"] for rank in plan["ranks"]] == [0, 0]


def test_what_was_granted_and_idles_gets_a_warning(cluster, gpus):
    warnings = json.loads(cluster.batch("-N2 --gres=gpu:2", f"{PLAN} --gpus cuda:0"))["warnings"]
    assert "granted 2 GPUs on node1, and this run uses 1" in warnings[0]
    assert "granted 2 nodes, and this run uses 1" in warnings[1]


@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        (f"srun --pty {TRAIN}", 1),
        (f"salloc -n2 srun --pty {TRAIN}", 2),
        (f"salloc -n2 srun --pty bash -c '[ $SLURM_PROCID = 1 ] || {TRAIN}; true'", 1),
        (f"salloc -n2 {TRAIN}", 1),
        (f"srun -N2 bash -c '[ $SLURM_PROCID = 1 ] || sbatch --wait -N2 --wrap \"{TRAIN}\"'", 1),
    ],
    ids=["pty", "pty with two tasks", "a shell on a pty", "salloc's shell", "sbatch inside a step"],
)
def test_a_lone_process_waits_for_nobody(work, cluster, command, ranks):
    ours, terminal = os.openpty()
    assert (
        work.spawn("setsid", "--ctty", "--wait", "bash", "-c", command, stdin=terminal, stdout=terminal).wait(
            60
        )
        == 0
    )
    os.close(ours)
    os.close(terminal)
    (folder,) = cluster.folders()
    assert_same_weights(
        load_file(folder / "model.safetensors"), work.train(tiny(), "--cpu", str(ranks)).weights
    )


def test_one_step_trains_several_times(cluster):
    assert cluster.shell(f"srun -N2 -n3 bash -c '{TRAIN}; {TRAIN}; {TRAIN}'").count('"world_size": 3') == 3
    assert [folder.name[-2:] for folder in cluster.folders()[1:]] == ["-2", "-3"]


def test_a_failure_on_one_node_ends_the_step(work, cluster):
    work.config(endless())
    step = work.spawn("srun", "-N2", "bash", "-c", f"echo $$ > pid-$SLURM_PROCID; exec {TRAIN}")
    assert any("val_loss" in line for line in step.stderr)
    send(children_of(int((work.path / "pid-1").read_text())), signal.SIGKILL)
    assert step.communicate(timeout=60)[1].count("error: rank 1 on the CPU of node2 was killed") == 1


def test_a_requeued_job_carries_on_whatever_its_flags(work, cluster, unbroken):
    work.config(LONG)
    script = f"srun {TRAIN} --set train.max_steps=1 >/dev/null 2>&1; srun {TRAIN} --output run --overwrite"
    job = cluster.shell(f"sbatch --parsable -N2 --open-mode=append -o log --wrap '{script}'").strip()
    hold(work.path / "run")
    (finished,) = cluster.folders()
    summary = (finished / "summary.json").read_text()
    cluster.shell(f"scontrol requeue {job}")
    cluster.run_now(job)
    cluster.wait(job)
    assert_carried_on(work.path / "run", (work.path / "log").read_text(), unbroken[2])
    assert [(folder / "summary.json").read_text() for folder in cluster.folders()] == [summary]


def test_a_cancelled_job_stays_cancelled_and_can_be_resumed(work, cluster, unbroken):
    work.config(LONG)
    first = cluster.submit("--nodes", 2, "--output", "run")
    worker = hold(work.path / "run")
    cluster.shell(f"scancel --batch --signal=USR1 {first['job_id']}")  # as if the warning had come first
    wait_until(lambda: has_pending(worker, signal.SIGUSR1))
    cluster.shell(f"scancel {first['job_id']}")
    cluster.wait(first["job_id"], "CANCELLED")
    assert cluster.field(first["job_id"], "Restarts") == ["0"]
    second = cluster.submit("--nodes", 2, "--output", "run", "--resume")
    cluster.wait(second["job_id"])
    assert_carried_on(
        work.path / "run", "".join(Path(job["log"]).read_text() for job in (first, second)), unbroken[2]
    )


def test_only_the_warned_element_of_an_array_is_requeued(work, cluster, unbroken):
    work.config(LONG)
    job = cluster.submit("--sweep", "output.keep=1,2")
    folders = [Path(folder) for folder in job["folders"]]
    with ThreadPoolExecutor() as threads:  # one run could finish before the other starts
        workers = list(threads.map(hold, folders))
    last = f"{job['job_id']}_1"  # its own id is the array's
    cluster.shell(f"scancel --batch --signal=USR1 {last}")
    wait_until(lambda: has_pending(workers[1], signal.SIGUSR1))
    send(workers[1:], signal.SIGCONT)
    cluster.run_now(last)
    send(workers[:1], signal.SIGCONT)
    cluster.wait(job["job_id"])
    assert sorted(cluster.field(job["job_id"], "Restarts")) == ["0", "1"]
    assert_carried_on(folders[1], Path(job["log"].replace("*", "1")).read_text(), unbroken[1])


def test_an_attempt_without_progress_is_not_requeued(work, cluster):
    files = work.arrays("a", [[0.0], [1.0]] * 20, [0, 1] * 20)
    work.config(tiny(data={"format": "npy", "train": files | {"inputs": "slow.npy"}}))
    os.mkfifo(work.path / "slow.npy")
    job = cluster.shell(
        "gputrain submit --config run.yaml --cpu 1 --output run --print | sbatch --parsable"
    ).strip()
    with open(work.path / "slow.npy", "wb") as pipe:
        launcher = wait_until(lambda: find_reader(work.path / "slow.npy"))
        suspend([launcher])  # so that the signal stays pending, which shows that Slurm has delivered it
        cluster.shell(f"scancel --full --signal=USR1 {job}")
        wait_until(lambda: has_pending(launcher, signal.SIGUSR1))
        os.kill(launcher, signal.SIGCONT)
        wait_until_handled(launcher, signal.SIGUSR1)
        pipe.write((work.path / files["inputs"]).read_bytes())
    cluster.wait(job, "FAILED")
    assert "made no progress" in (work.path / f"slurm-{job}.out").read_text()
    assert checkpoint_steps(work.path / "run") == [0]


@pytest.mark.unsanitized
def test_real_time_limits(work, cluster, unbroken):
    """At once, since the shortest limit is a minute: a job that runs into it, and two that are warned."""
    work.config(LONG)
    cut_off = cluster.shell(f"sbatch --parsable --time=1 -o log --wrap 'exec {TRAIN} --output cut'").strip()
    hold(work.path / "cut")
    submitted = cluster.submit("--nodes", 2, "--output", "run", "--", "--time=3")
    held = {submitted["job_id"]: hold(work.path / "run")}
    example = cluster.shell(
        f"sbatch --parsable --time=3 {ROOT}/examples/slurm/past-the-time-limit.sh --config run.yaml --cpu 1"
    ).strip()
    held[example] = hold(work.path / f"runs/job-{example}")
    for job, worker in held.items():
        wait_until(lambda pid=worker: has_pending(pid, signal.SIGUSR1), 120, 0.2)
        os.kill(worker, signal.SIGCONT)
        cluster.run_now(job)
    for job in held:
        cluster.wait(job)
    assert_carried_on(work.path / "run", Path(submitted["log"]).read_text(), unbroken[2])
    assert_carried_on(
        work.path / f"runs/job-{example}", (work.path / f"slurm-{example}.out").read_text(), unbroken[1]
    )

    cluster.wait(cut_off, "TIMEOUT")
    cluster.shell(f"{TRAIN} --output cut --resume >> log 2>&1")
    assert_carried_on(work.path / "cut", (work.path / "log").read_text(), unbroken[1])


def test_submit_freezes_the_config_and_keeps_text_as_text(work, cluster):
    odd = 'it\'s $HOME "and" `true` 100%j #1'
    (work.path / odd).mkdir()
    config = work.config(tiny(), f"{odd}/{odd}.yaml")
    sweeps = ["--sweep", "optimizer.betas=[0.5, 0.9],[0.8, 0.9]", "--sweep", "train.seed=1,2"]
    site = ["--", "--hold", "-p", "gpu", "--time=5", f"--comment={odd}\\"]
    job = work.command(
        "submit", "--config", config, "--cpu", 2, "--json", "--output", f"{odd}/out", *sweeps, *site
    ).json
    (work.path / config).unlink()
    shown = cluster.shell(f"scontrol show job {job['job_id']}")
    assert all(
        text in shown for text in (f"Comment={odd}\\", f"JobName={odd}", "TimeLimit=00:05:00", "CPUs/Task=4")
    )
    cluster.shell(f"scontrol release {job['job_id']}")
    cluster.wait(job["job_id"])
    resolved = [yaml.safe_load(Path(folder, "config.yaml").read_text()) for folder in job["folders"]]
    assert [(run["optimizer"]["betas"][0], run["train"]["seed"]) for run in resolved] == [
        (0.5, 1),
        (0.5, 2),
        (0.8, 1),
        (0.8, 2),
    ]
    assert all("completed" in Path(job["log"].replace("*", str(index))).read_text() for index in range(4))


@pytest.mark.unsanitized
def test_the_manuals_commands_run(work, cluster):
    work.env["SBATCH_WAIT"] = "1"
    follow(work, commands_of("slurm", "sbatch|srun|gputrain submit"))
    assert len(list(work.path.glob("runs/**/model.safetensors"))) == 3 + 6


def test_submit_asks_for_gpus(work, cluster):
    flags = ["submit", "--config", "run.yaml", "--nodes", 2, "--gpus-per-node", 3]
    assert "#SBATCH --gres=gpu:3\n" in work.command(*flags, "--print").out
    assert not (work.path / "runs").exists()
    job = work.command(*flags, "--json", "--", "--hold").json["job_id"]
    assert (cluster.field(job, "TresPerNode"), cluster.field(job, "NumTasks")) == (["gres:gpu:3"], ["2"])
    cluster.shell(f"scancel {job}")
    assert "--gres=gpu:3,scratch:9\n" in work.command(*flags, "--print", "--", "--gres", "scratch:9").out
    typed = work.command(*flags, "--print", "--", "--gres=gpu:a100:4").out
    assert (typed.count("--gres"), "--cpus-per-gpu=2" in typed) == (1, True)


def test_submit_protects_the_job_and_the_run_that_a_folder_has(work, cluster):
    again = [
        "submit",
        "--config",
        "run.yaml",
        "--cpu",
        1,
        "--output",
        "run",
        "--resume",
        "--set",
        "optimizer.lr=0.5",
    ]
    job = cluster.submit("--output", "run", "--", "--hold")["job_id"]
    assert "still queued" in work.command(*again, code=2).err
    cluster.shell(f"scontrol release {job}")
    cluster.wait(job)
    assert "optimizer.lr is 0.5 now" in work.command(*again, code=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "train.epoch=1"], "did you mean 'train.epochs'"),
        (["--sweep", "train.batch_size=8,500"], "only 72 training samples"),
        (["--nodes", 2, "--gpus-per-node", 4, "--set", "train.batch_size=4"], "too few for 8 ranks"),
        (["--sweep", "train.seed=1,1"], "repeated"),
        (["--", "--partition=nowhere"], "invalid partition"),
        (["--", "-e", "a/b/errors.txt"], "not part of a run"),
        (["--", "--comment=a\nrm b"], "control character"),
    ],
)
def test_a_refused_submission_leaves_nothing(work, cluster, flags, message):
    assert message in work.command("submit", "--config", "run.yaml", "--output", "a/b", *flags, code=2).err
    assert not (work.path / "a").exists()


RUNS = {
    "one-gpu": [1],
    "one-node": [1],
    "several-nodes": [2],
    "sweep": [1] * 3,
    "two-on-one-gpu": [1] * 2,
    "past-the-time-limit": [1],
    "benchmark": [],
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/slurm/*.sh")), ids=lambda path: path.stem)
def test_the_examples_run(work, cluster, script):
    cluster.wait(cluster.shell(f"sbatch --parsable {script} --config run.yaml --cpu 1").strip())
    summaries = [json.loads(path.read_text()) for path in work.path.glob("runs/*/summary.json")]
    assert [summary["world_size"] for summary in summaries] == RUNS[script.stem]


def test_each_element_of_the_users_array_has_a_folder(work, cluster):
    job = cluster.submit("--output", "runs", "--", "--array=1-5:2%2")
    cluster.wait(job["job_id"])
    assert [folder.parent.name for folder in sorted(work.path.glob("runs/*/model.safetensors"))] == [
        "1",
        "3",
        "5",
    ]


@pytest.mark.parametrize("by_example", [False, True])
def test_a_plain_scancel_ends_with_a_checkpoint(work, cluster, by_example):
    work.config(endless())
    if by_example:
        script = ROOT / "examples/slurm/several-nodes.sh"
        job = cluster.shell(
            f"sbatch --parsable --cpus-per-task=1 {script} --config run.yaml --cpu 1 --output run"
        ).strip()
    else:
        job = cluster.submit("--nodes", 2, "--output", "run")["job_id"]
    wait_until((work.path / "run/metrics.jsonl").exists)
    cluster.shell(f"scancel {job}")
    cluster.wait(job, "CANCELLED")
    assert checkpoint_steps(work.path / "run") == [
        json.loads((work.path / "run/summary.json").read_text())["steps"]
    ]


def test_a_node_without_scontrol_says_that_it_cannot_requeue(work):
    tools = work.path / "bin"
    tools.mkdir()
    for name in ("find", "tr", "sort", "tail"):
        (tools / name).symlink_to(shutil.which(name))
    (tools / "srun").write_text('#!/bin/sh\nexec "$@"\n')
    (tools / "srun").chmod(0o755)
    script = work.command(
        "submit", "--config", work.config(endless()), "--cpu", 1, "--output", "run", "--print"
    ).out
    job = work.spawn(shutil.which("bash"), "-c", script, env={"PATH": str(tools)})
    assert any("val_loss" in line for line in job.stderr)
    job.send_signal(signal.SIGUSR1)
    out, err = job.communicate(timeout=60)
    assert (job.returncode, "requeuing" in out, "cannot requeue" in err, "not found" in err) == (
        75,
        False,
        True,
        False,
    )


@pytest.mark.parametrize(("fault", "tasks"), [("dies", 1), ("hangs", 1), ("corrupts", 1), ("dies", 3)])
def test_a_job_goes_on_with_the_rest_of_what_it_was_granted(work, cluster, fault, tasks):
    box = Pool(work)
    srun = f"srun --nodes 1 --ntasks {tasks} --gres gpu:3"
    first, victim, last = map(
        int, cluster.shell(f"{srun} printenv CUDA_VISIBLE_DEVICES").split()[0].split(",")
    )
    box.set_fault(victim, fault, 20)
    config = experiment(PLAIN, max_steps=40, validate_every="9 steps", timeout="5s", precision="fp32")
    config["output"]["checkpoint_every"] = "7 steps"
    train = f"{work.program} --config {work.config(config)} --output run --json --max-restarts 1"
    summary = json.loads(cluster.shell(f"{srun} {train}"))
    assert summary["gpu_changes"][0]["gpus"] == [first, last] and box.touched() == {first, victim, last}
    assert summary["val_loss"] == pytest.approx(work.train(config).json["val_loss"], rel=1e-4)
