"""The manual's links lead somewhere, and its commands run.

Those that need Slurm, an installed package, a fresh clone or a GPU are run by test_slurm.py, test_install.py,
test_building.py and test_benchmarks.py.
"""

import gzip
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pictures
import pytest
import test_masks
from conftest import ROOT, tiny
from manual import PAGES, commands_of, follow
from stand_in import Machine

pytestmark = pytest.mark.unsanitized


def test_every_link_has_its_file_and_heading():
    for page in PAGES.values():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page.name, path, anchor)


def make_files(work):
    """Makes the files that the recipes take a reader to have."""
    (work.path / "examples").symlink_to(ROOT / "examples")
    shutil.copytree(ROOT / "configs", work.path / "configs")
    (work.path / "build").symlink_to("bin")
    work.config(tiny())
    shutil.copy(ROOT / "examples/signals.yaml", work.path)
    np.save(work.path / "recordings.npy", np.random.default_rng(0).normal(size=(40, 2, 32)))
    np.save(work.path / "classes.npy", np.arange(40) % 2)
    np.save(work.path / "people.npy", np.arange(40) // 4)
    test_masks.fill(work)
    pictures.fill(work.path / "photos", ["cats", "dogs"])
    pictures.photo(0).save(work.path / "cat.jpg")
    for name in "book.txt", "books/1.txt", "data/book.txt":
        (work.path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / "docs/config.md", work.path / name)


@pytest.mark.parametrize(
    "page", ["tables", "masks", "signals", "language-models", "sweeps", "scaling", "resuming", "running"]
)
def test_a_recipe(work, page):
    make_files(work)
    follow(work, commands_of(page))


@pytest.mark.parametrize("page", ["pictures", "pretrained", "text"])
def test_a_recipe_that_downloads(work, model_hub, page):
    make_files(work)
    follow(work, commands_of(page))


def test_the_readme(work, model_hub, fashion):
    make_files(work)
    (work.path / "data/fashion-mnist").mkdir()
    for file in fashion.glob("*.gz"):  # Scoring all 10,000 pictures would take minutes on a CPU.
        whole, size = gzip.decompress(file.read_bytes()), 16 + 64 * 28**2 if "images" in file.name else 8 + 64
        first = whole[:4] + (64).to_bytes(4, "big") + whole[8:size]
        (work.path / "data/fashion-mnist" / file.name).write_bytes(gzip.compress(first))
    follow(work, commands_of("README", "build/"))
    assert (work.path / "tuned/model.safetensors").exists()


def test_a_plan_is_made_from_another_nodes_inventory(work, cuda_build):
    Machine(work, ["idle"] * 2)
    assert "rank 1" in follow(work, commands_of("devices"))


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun", "gputrain --config"])
def test_a_launcher(work, request, launcher):
    """In a network of its own, where the port is free and node0 is loopback."""
    work.env["PATH"] += f":{Path(sys.executable).parent}"
    if launcher == "torchrun":
        request.getfixturevalue("torch")
    if launcher == "mpirun" and not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    work.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    work.env |= {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
    work.config(tiny())
    lines = [line.replace("node0:", "127.0.0.1:") for line in commands_of("slurm", launcher)]
    at_once = [f"({line}\n) & started+=($!)" for line in lines]
    out = follow(work, [*at_once, 'for pid in "${started[@]}"; do wait $pid; done'], work.network())
    assert "completed" in out and len(list((work.path / "runs").iterdir())) == 1
