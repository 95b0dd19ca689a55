"""The scripts in bench/ that the manual tells its readers to run. No speed is asserted."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, tiny
from manual import commands_of, follow


@pytest.fixture
def checkout(work):
    """The scripts look for the build and the configs beside their own folder."""
    for folder in "bench", "configs":
        shutil.copytree(ROOT / folder, work.path / folder)
    (work.path / "build").symlink_to(BUILD)
    (work.path / "docs").mkdir()
    work.env["PATH"] = f"{Path(sys.executable).parent}:{work.env['PATH']}"


def test_the_comparison_gives_a_table_and_a_plot(work, checkout, gpu, torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    (command,) = commands_of("performance")
    out = follow(work, [f"{command} --gpu {gpu['uuid']} --workloads mlp --modes graph"])
    ours, theirs, ratio = re.search(r"\| mlp \| (\S+) \| (\S+) \((\S+)×\)", out).groups()
    assert float(ratio) == pytest.approx(float(theirs) / float(ours), abs=0.02)
    assert f">{ratio}×<" in (work.path / "docs/speed.svg").read_text()


def test_the_listed_kernels_are_those_of_one_whole_step(work, checkout, gpu):
    if not (BUILD / "libgputrain-kernel-trace.so").exists():
        pytest.skip("needs a build with CUPTI")
    data = {"samples": 256, "val_fraction": 0.75}
    config = work.config(tiny(data=data, train={"batch_size": 16, "accumulate": 2, "epochs": 20}))
    out = follow(work, [f"bench/kernels.py {config} --gpus {gpu['uuid']} --timeline"])
    assert (out.count("load_batch"), out.count("begin_update")) == (2, 1)
