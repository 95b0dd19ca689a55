"""A machine that stand-ins for the driver and NVML make up."""

import time
import uuid
from pathlib import Path

from conftest import BUILD, tiny


class Machine:
    """Speeds rise with the index, so CUDA numbers these GPUs in reverse."""

    def __init__(self, work, states):
        self.work = work
        self.uuids = [f"GPU-{uuid.uuid4()}" for _ in states]  # claims are shared by all tests that run
        self.file = work.path / "machine"
        cards = enumerate(zip(self.uuids, states, strict=True))
        self.file.write_text(
            "".join(f"{id} {16 + i} {50 + i} {state} Card {i // 2}\n" for i, (id, state) in cards)
        )
        work.env.pop("CUDA_VISIBLE_DEVICES", None)
        work.env.pop("CUDA_DEVICE_ORDER", None)
        libraries = [str(BUILD / "stand-in"), *filter(None, [work.env.get("LD_LIBRARY_PATH")])]
        work.env |= {"STAND_IN_MACHINE": str(self.file), "LD_LIBRARY_PATH": ":".join(libraries)}
        self.arguments = ["--config", work.config(tiny())]
        self.launchers = []

    def plan(self, *flags, env=None):
        plan = self.work.command(*self.arguments, "--dry-run", "--json", *flags, env=env).json
        return [rank["index"] for rank in plan["ranks"]]

    def refusal(self, *flags, env=None):
        message = self.work.command(*self.arguments, *flags, env=env, code=3).err
        assert not (self.work.path / "runs").exists() or self.launchers
        return message

    def launch(self, *flags, **options):
        self.launchers.append(self.work.start(*self.arguments, *flags, **options))
        return self.launchers[-1]

    def contexts(self, count):
        """Once that many are open: the GPU and the mask of each, by run and rank."""
        record = Path(f"{self.file}.contexts")
        deadline = time.monotonic() + 120
        while not record.exists() or len(lines := record.read_text().splitlines()) < count:
            assert time.monotonic() < deadline
            assert any(launcher.poll() is None for launcher in self.launchers), self.release()
            time.sleep(0.01)
        rows = sorted(line.split() for line in lines)
        assert {program for program, *_ in rows} == {"gputrain-worker"}
        return [
            (self.uuids.index(gpu), [self.uuids.index(id) for id in mask.split(",")])
            for *_, gpu, mask in rows
        ]

    def contexts_of_host(self):
        return [self.uuids.index(id) for id in Path(f"{self.file}.host-contexts").read_text().split()]

    def release(self):
        Path(f"{self.file}.released").touch()
        return [launcher.communicate()[1] for launcher in self.launchers]


class Pool(Machine):
    """A machine on which runs really train. tests/stand_in/gpu.cpp lists its faults."""

    def __init__(self, work, states=("ok",) * 4):
        super().__init__(work, states)
        work.program = BUILD / "pool/gputrain"
        work.env |= {"STAND_IN_COMPUTES": "1", "XDG_CACHE_HOME": str(work.path / "cache")}

    def set_fault(self, gpu, kind, step):
        Path(f"{self.file}.fault-{self.uuids[gpu]}").write_text(f"{kind} {step}")

    def set_state(self, gpu, state):
        staged = Path(f"{self.file}.new")
        staged.write_text(state)
        staged.replace(f"{self.file}.state-{self.uuids[gpu]}")

    def set_slow(self, is_slow):
        marker = Path(f"{self.file}.slow")
        marker.touch() if is_slow else marker.unlink()

    def touched(self):
        """The GPUs that any process has opened, or has had in its mask."""
        records = [Path(f"{self.file}.{name}") for name in ("contexts", "trials")]
        text = "".join(record.read_text() for record in records if record.exists())
        return {index for index, id in enumerate(self.uuids) if id in text}

    def claimants(self):
        """Each GPU's list of the processes that hold it or wait for it."""
        return [gpu["claimants"] for gpu in self.work.command("devices", "--json").json["gpus"]]
