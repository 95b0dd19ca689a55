"""The manual's links lead somewhere, and its recipes run, for two steps on the CPU."""

import re
import shlex
import shutil

import numpy as np
import pictures
import pytest
import test_masks
from conftest import ROOT, tiny

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FROM_THE_HUB = ["pictures", "pretrained", "text"]


def test_every_link_has_its_file_and_heading():
    for page in PAGES:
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
    work.config(tiny())
    shutil.copy(ROOT / "examples/signals.yaml", work.path)
    np.save(work.path / "recordings.npy", np.random.default_rng(0).normal(size=(40, 2, 32)))
    np.save(work.path / "classes.npy", np.arange(40) % 2)
    np.save(work.path / "people.npy", np.arange(40) // 4)
    test_masks.fill(work)
    pictures.fill(work.path / "photos", ["cats", "dogs"])
    pictures.photo(0).save(work.path / "cat.jpg")
    (work.path / "books").mkdir()
    for name in "book.txt", "books/1.txt":
        shutil.copy(ROOT / "README.md", work.path / name)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "page",
    ["tables", "masks", "signals", "sweeps", "resuming", "running"]
    + [pytest.param(page, marks=pytest.mark.soak) for page in FROM_THE_HUB],
)
def test_the_commands_run(work, page):
    if page in FROM_THE_HUB:
        hub = pytest.importorskip("huggingface_hub.constants", reason="needs huggingface_hub")
        work.env["HF_HUB_CACHE"] = hub.HF_HUB_CACHE
    make_files(work)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert blocks
    for line in "".join(blocks).splitlines():
        program, *arguments = shlex.split(re.sub(r"--gpus \S+", "", line), comments=True)
        assert program == "gputrain"
        if "--config" in arguments:
            arguments += ["--set", "train.max_steps=2", "--set", "train.batch_size=2"]
        if arguments[0] in ("--config", "sweep", "eval", "predict", "generate"):
            arguments += ["--cpu", 1]
        work.command(*arguments)
