"""The real discovery and launch code, on machines that stand-ins for the driver and NVML make up."""

import json

import pytest
from conftest import ROOT
from stand_in import Machine

INVENTORIES = ROOT / "tests/inventories"


@pytest.fixture
def machine(work, cuda_build):
    made = []

    def make(*states):
        made.append(Machine(work, states or ["ok"] * 4))
        return made[-1]

    yield make
    for each in made:
        for launcher in each.launchers:
            launcher.kill()
            launcher.wait()


@pytest.mark.parametrize(
    ("flags", "env", "expected"),
    [
        (["--gpus", "0"], {}, [0]),
        (["--gpus", "2,1"], {}, [2, 1]),
        (["--gpus", "cuda:0"], {}, [3]),
        (["--gpus", "cuda:0"], {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [0]),
        (["--gpus", "all", "--exclude", "1"], {}, [0, 2, 3]),
        ([], {}, [3]),
        ([], {"CUDA_VISIBLE_DEVICES": "0,1"}, [2, 3]),
        (["--gpus", "cuda:0"], {"CUDA_VISIBLE_DEVICES": "2,0"}, [1]),
        (["--gpus", "1,0"], {"STAND_IN_NO_NVML": "1"}, [1, 0]),
        (["--gpus", "2"], {"STAND_IN_NO_NVML": "1", "CUDA_VISIBLE_DEVICES": "1"}, [2]),
    ],
)
def test_each_worker_gets_its_gpu_and_sees_only_the_runs(machine, flags, env, expected):
    box = machine()
    box.launch(*flags, env=env)
    assert box.contexts(len(expected)) == [(index, expected) for index in expected]
    assert "the stand-in computes nothing" in box.release()[0]
    assert box.launchers[0].returncode == 1


def test_a_mask_can_only_be_narrowed(machine):
    box = machine()
    for env in ({}, {"STAND_IN_NO_NVML": "1"}):
        message = box.refusal("--gpus", "0", env=env | {"CUDA_VISIBLE_DEVICES": "0,1"})
        assert "CUDA_VISIBLE_DEVICES=0,1 allows GPUs 2 and 3, which CUDA calls cuda:1 and cuda:0" in message
    assert box.plan(env={"CUDA_VISIBLE_DEVICES": box.uuids[1][:12]}) == [1]
    assert "allows no GPU" in box.refusal(env={"CUDA_VISIBLE_DEVICES": ""})
    assert "--gres" in box.refusal(env={"SLURM_JOB_ID": "7"})
    assert box.plan(env={"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "3"}) == [0]


def test_a_lost_card_keeps_its_number(machine):
    box = machine("ok", "lost", "ok", "ok")
    assert "GPU 1 does not answer: GPU is lost" in box.refusal("--gpus", "0,1")
    box.launch("--gpus", "all")
    assert [gpu for gpu, _ in box.contexts(3)] == [0, 2, 3]


def test_the_table_shows_which_card_is_which(machine):
    box = machine("display", "lost", "ok", "busy")
    lines = box.work.command("devices", env={"CUDA_VISIBLE_DEVICES": "0,2"}).out.splitlines()
    cells = [[cell.strip() for cell in line.split("  ") if cell] for line in lines[1:5]]
    assert cells[0] == [
        "0", "cuda:1", "Card 0", "0000:10:00.0", box.uuids[0][:12], "9.0", "16384/16384",
        "-/-", cells[0][8], "-", "yes", "-", "yes",
    ]  # fmt: skip
    assert cells[1][-1] == "no: it does not answer: GPU is lost"
    assert cells[2][-1] == "no: it is hidden by CUDA_VISIBLE_DEVICES"
    assert cells[3][9:] == ["2", "no", "py?[2Jthon[4444]", "yes"]
    assert lines[6].endswith("GPU 0 is cuda:1 and GPU 3 is cuda:0")
    assert lines[7].startswith("CUDA_VISIBLE_DEVICES=0,2 allows GPUs 0 and 3")


def test_the_table_says_what_it_can(machine):
    box = machine()
    assert "numbered by PCI address" in box.work.command("devices", env={"STAND_IN_NO_NVML": "1"}).out
    assert "has driver 470.256.02" in box.work.command("devices", env={"STAND_IN_OLD_DRIVER": "1"}).out
    driver = 525 if "(CUDA 12" in box.work.command("--version").out else 580
    assert f"needs {driver} or newer" in box.refusal("--gpus", "0", env={"STAND_IN_OLD_DRIVER": "1"})
    box.file.write_text("")
    assert "no NVIDIA GPU was found" in box.work.command("devices").out
    assert "so this run uses the CPU" in box.work.command(*box.arguments).err


def test_what_other_code_prints_in_the_probe_changes_nothing(machine):
    """The loader reports as a program starts and as it ends, as a site's preloaded libraries may."""
    work = machine().work
    assert work.command("devices", env={"LD_DEBUG": "files"}).out == work.command("devices").out


def test_a_broken_driver_is_no_reason_to_use_the_cpu(machine):
    message = machine().refusal(env={"STAND_IN_DRIVER_MISMATCH": "1", "STAND_IN_NO_NVML": "1"})
    assert "do not answer" in message
    assert "error 803" in message


def test_a_mig_slice_stands_in_for_its_card(machine):
    box = machine("ok", "mig")
    assert box.plan("--gpus", "MIG-511c") == [1]
    assert "can only train alone" in box.refusal("--gpus", "all")


def test_a_saved_inventory_plans_the_same_elsewhere(machine):
    box = machine("display", "lost", "ok", "busy")
    (box.work.path / "node.json").write_text(box.work.command("devices", "--json").out)
    dry_run = [*box.arguments, "--gpus", "all", "--dry-run"]
    table, plan = box.work.command("devices").out, box.work.command(*dry_run).out
    box.file.write_text("")
    assert box.work.command("devices", "--inventory", "node.json").out == table
    assert box.work.command(*dry_run, "--inventory", "node.json").out == plan
    assert "unused: GPU 1 does not answer" in plan


def test_runs_that_start_together_get_different_gpus(machine):
    box = machine(*["ok"] * 8)
    for _ in range(8):
        box.launch("--gpus", "auto")
    assert sorted(gpu for gpu, _ in box.contexts(8)) == list(range(8))
    assert "to share a GPU, name it" in box.refusal("--gpus", "auto")

    box.launchers[0].kill()
    freed = int(box.launchers[0].communicate()[1].split()[3])
    assert box.plan("--gpus", "auto") == [freed]


def test_a_second_run_is_told_and_exclusive_refuses(machine):
    box = machine()
    first = box.launch("--gpus", "1")
    box.contexts(1)
    box.launch("--gpus", "1")
    box.launch("--gpus", "2", "--set", "devices.exclusive=true")
    box.contexts(3)
    first.kill()
    first.wait()
    assert "used by another gputrain run" in box.refusal("--gpus", "1", "--set", "devices.exclusive=true")
    assert "held exclusively" in box.refusal("--gpus", "2")
    assert ["warning: GPU 1 (Card 0) is used by another" in err for err in box.release()] == [
        False,
        True,
        False,
    ]


def dry_run(work, inventory, *flags, code=0):
    config = work.config({"model": "mlp", "data": {"format": "idx", "path": "on the compute node"}})
    return work.command(
        "--config", config, "--dry-run", "--json", "--inventory", inventory, *flags, code=code
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--gpus 1,2",
        "--exclude 0 --gpus all",
        "--gpus name:a6000",
        "--gpus cuda:0,cuda:1",
        "--gpus pool:compute",
    ],
)
def test_an_inventory_plans_without_data_or_driver(work, flags):
    (work.path / "xdg/gputrain").mkdir(parents=True)
    (work.path / "xdg/gputrain/pools.yaml").write_text("compute: [GPU-0a2d, 2]")
    plan = dry_run(work, INVENTORIES / "display-card-first.json", *flags.split()).json
    ranks = [(rank["index"], rank["name"], rank["host"], rank["batch"]) for rank in plan["ranks"]]
    assert ranks == [(index, "NVIDIA RTX A6000", "workstation", 128) for index in (1, 2)]
    assert [gpu["index"] for gpu in plan["unused"]] == [0]


def test_the_flag_adds_to_the_exclusions_of_the_config(work):
    flags = ["--gpus", "all", "--set", "devices.exclude=[0]", "--exclude", "2"]
    plan = dry_run(work, INVENTORIES / "display-card-first.json", *flags).json
    assert [rank["index"] for rank in plan["ranks"]] == [1]


def test_exit_codes_tell_bad_input_from_missing_devices(work):
    too_old = dry_run(work, INVENTORIES / "too-old.json", "--gpus", "1,2", code=3)
    assert "(Tesla K40c) has compute capability 3.5, and this build needs" in too_old.err
    assert too_old.json["status"] == "failed"
    assert "listed twice" in dry_run(work, INVENTORIES / "masked.json", "--gpus", "2,2", code=2).err
    assert "--gpus 1,2" in dry_run(work, INVENTORIES / "masked.json", "--gpus", "2", "3", code=2).err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-20], "not JSON"),
        (lambda text: "[" * 100_000 + "]" * 100_000, "nested too deeply"),
        (lambda text: text.replace('"index": 2', '"index": "two"'), "gpus[2].index has the wrong type"),
        (lambda text: text.replace('"cuda_ordinal"', '"ordinal"'), "gpus[0].cuda_ordinal is missing"),
        (lambda text: json.dumps(json.loads(text)["gpus"]), "is not an object"),
    ],
)
def test_a_damaged_inventory_is_named(work, damage, cause):
    (work.path / "node.json").write_text(damage((INVENTORIES / "masked.json").read_text()))
    assert cause in dry_run(work, "node.json", code=2).err


@pytest.mark.parametrize("state", ["remote", "virtual", "integrated"])
def test_an_only_gpu_is_not_called_busy_or_badly_linked(work, machine, state):
    box = machine(state)
    plan = work.command(*box.arguments, "--dry-run", "--json").json
    assert ([rank["index"] for rank in plan["ranks"]], plan["warnings"]) == ([0], [])


def test_a_large_process_is_busy_even_if_it_draws(machine):
    assert machine("ok", "simulating").plan() == [0]


def test_a_jobs_mask_is_read_in_pci_order(machine):
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0", "SLURMD_NODENAME": "n", "CUDA_VISIBLE_DEVICES": "0"}
    assert machine().plan(env=job) == [0]


def test_an_ssh_session_in_a_job_may_use_its_gpus(work, machine):
    box = machine()
    (work.path / "cgroup").write_text("0::/system.slice/slurmstepd.scope/job_7/step_extern/user/task_0\n")
    adopt = [*work.unshare("--mount"), "sh", "-c", 'mount --bind cgroup /proc/$$/cgroup && exec "$@"', "sh"]
    arguments = [*box.arguments, "--dry-run", "--json", "--gpus", "1"]
    assert "given no GPU" in work.command(*arguments, env={"SLURM_JOB_ID": "7"}, code=3).err
    plan = work.command(*arguments, env={"SLURM_JOB_ID": "7"}, prefix=adopt).json
    assert [rank["index"] for rank in plan["ranks"]] == [1]
