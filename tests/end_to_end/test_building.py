"""The manual's commands that build gputrain, each in a fresh clone of what is committed."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, tiny
from manual import commands_of, follow

pytestmark = [pytest.mark.soak, pytest.mark.unsanitized]

BUILD_TIMEOUT_S = 3 * 3600


@pytest.fixture
def clone(work):
    """It gets this checkout's cudnn-frontend, so that nothing is downloaded."""
    if not (ROOT / ".cudnn-frontend").is_dir():
        pytest.skip("needs the headers that scripts/fetch-cudnn-frontend downloads")
    subprocess.run(["git", "clone", "--quiet", ROOT, work.path], check=True)
    shutil.copytree(ROOT / ".cudnn-frontend", work.path / ".cudnn-frontend")
    work.env = {key: value for key, value in work.env.items() if key not in ("GPUTRAIN_BUILD", "PYTHON")}
    work.env |= {"HOME": str(work.path / "home"), "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count())}


def assert_trains(work, program):
    process = work.spawn(program, "--config", work.config(tiny()), "--cpu", 2, "--json")
    out, err = process.communicate(timeout=60)
    assert process.returncode == 0 and json.loads(out)["status"] == "completed", err


def test_the_demo_trains_and_its_build_is_installed_and_packed(work, clone, fashion):
    shutil.copytree(fashion, work.path / "data/fashion-mnist")
    follow(work, commands_of("README", "scripts/demo"), timeout=BUILD_TIMEOUT_S)
    (summary,) = work.path.glob("runs/*/summary.json")
    assert json.loads(summary.read_text())["best"]["val_accuracy"] > 0.88

    follow(work, commands_of("install", "(cmake|cpack) (?!.*conda)"), timeout=BUILD_TIMEOUT_S)
    assert_trains(work, "home/.local/bin/gputrain")
    assert list(work.path.glob("build/packages/*.tar.gz"))


def test_every_file_compiles_alone(work, clone):
    """A unity build, which the scripts and CI use, hides an include that a file lacks."""
    quick = "-DCMAKE_CUDA_ARCHITECTURES=90-real -DCMAKE_CXX_FLAGS_RELEASE=-O0"
    follow(work, [f"cmake -S . -B build -G Ninja {quick}", "cmake --build build"], timeout=BUILD_TIMEOUT_S)
    assert_trains(work, "build/gputrain")


def test_the_build_without_root_passes_its_tests(work, clone, tmp_path_factory):
    """The environment is made anew, offline, from the packages in the user's cache."""
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    info = json.loads(subprocess.run(["micromamba", "info", "--json"], capture_output=True).stdout)
    if not (Path(info["base environment"]) / "envs/gputrain").is_dir():
        pytest.skip("needs the packages of environment.yml, which creating that environment downloads")
    # It lies outside the clone, which some tests hide.
    root = tmp_path_factory.mktemp("mamba")
    work.env |= {
        "MAMBA_ROOT_PREFIX": str(root),
        "CONDA_PKGS_DIRS": info["package cache"][0],
        "MAMBA_OFFLINE": "true",
    }
    hook = 'eval "$(micromamba shell hook --shell bash)"'
    out = follow(work, [hook, *commands_of("install", "micromamba|.*conda")], timeout=BUILD_TIMEOUT_S)
    assert "building with CUDA" in out
    assert_trains(work, root / "envs/gputrain/bin/gputrain")
