"""Packages, unpacked far from the checkout and used with it hidden."""

import re
import shutil
import subprocess

import pictures
import pytest
import yaml
from conftest import BUILD, GPUTRAIN, ROOT, load_file, relative_l2, tiny
from manual import commands_of, follow

pytestmark = pytest.mark.unsanitized


def run(*command, **options):
    return subprocess.run(
        [*map(str, command)], check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "-G", "TGZ", "-B", folder, cwd=BUILD)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture
def installed(work, tarball):
    prefix = work.path / "some where"
    prefix.mkdir()
    run("tar", "-xf", tarball, "--strip-components=1", "-C", prefix)
    work.config(tiny(devices={"cpu": 2}))
    return prefix


def hiding_checkout(work):
    hide = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'
    return [*work.unshare("--mount"), "sh", "-c", hide, BUILD, ROOT]


def without_checkout(work, *command, code=0):
    process = work.spawn(*hiding_checkout(work), *command)
    out, err = process.communicate(timeout=3000)
    assert process.returncode == code, out + err
    return out if code == 0 else err


def build_and_train(work, examples, *options):
    without_checkout(work, "cmake", "-S", examples, "-B", "app", *options)
    without_checkout(work, "cmake", "--build", "app", "--target", "minimal", "--parallel", 2)
    folder = work.path / without_checkout(work, "app/minimal").strip()
    assert (folder / "model.safetensors").stat().st_size > 0
    (work.path / "run.yaml").unlink()
    assert "cannot read the config" in without_checkout(work, "app/minimal", code=1)


def fine_tune_from_the_hub(work, examples, *program):
    """`program` trains what run.yaml describes."""
    pictures.fill(work.path / "photos", ["cats", "dogs"])
    shutil.copy(examples / "chat.jsonl", work.path)
    for example in "photos", "chat":
        config = yaml.safe_load((examples / f"{example}.yaml").read_text())
        config["train"] |= {"max_steps": 2, "batch_size": 2}
        work.config(config | {"devices": {"cpu": 1}, "output": {"dir": example + "-run"}})
        without_checkout(work, *program)
    from huggingface_hub import hf_hub_download

    published = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    tuned = load_file(work.path / "photos-run/model.safetensors")
    assert (tuned["conv1.weight"] == published["conv1.weight"]).all()
    assert 0 < relative_l2(tuned["layer4.0.conv1.weight"], published["layer4.0.conv1.weight"]) < 0.1
    adapter = load_file(work.path / "chat-run/model.safetensors")
    assert any("lora_B" in name and values.any() for name, values in adapter.items())


def test_the_tarball_fine_tunes_from_the_hub(work, installed, model_hub):
    fine_tune_from_the_hub(
        work, installed / "share/doc/gputrain/examples", installed / "bin/gputrain", "--config", "run.yaml"
    )


def test_the_manuals_example_project_builds(work, installed):
    (work.path / ".local").symlink_to(installed)
    (work.path / "examples").symlink_to(installed / "share/doc/gputrain/examples")
    work.env |= {"HOME": str(work.path), "CMAKE_BUILD_PARALLEL_LEVEL": "2"}
    assert "is inside" in follow(work, commands_of("embedding"), hiding_checkout(work))


def test_the_tarball_trains_and_serves_find_package(work, installed):
    (work.path / "link").symlink_to(installed / "bin/gputrain")
    assert "completed" in without_checkout(work, "./link", "--config", "run.yaml")
    assert without_checkout(work, "./link", "--version") == run(GPUTRAIN, "--version")
    build_and_train(work, installed / "share/doc/gputrain/examples/embed", f"-DCMAKE_PREFIX_PATH={installed}")


def test_the_example_plugin_builds_against_the_package_and_trains(work, installed):
    example = installed / "share/doc/gputrain/examples/plugin"
    work.env |= {
        "CMAKE_PREFIX_PATH": str(installed),
        "CUDAARCHS": "75-virtual",
        "CMAKE_BUILD_PARALLEL_LEVEL": "2",
    }
    follow(
        work, [f"cd '{example}'", *commands_of("plugins")], hiding_checkout(work), installed / "bin/gputrain"
    )
    assert "val r2" in without_checkout(
        work, installed / "bin/gputrain", "--config", example / "run.yaml", "--cpu", 2
    )


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs dpkg-dev")
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "-G", "DEB", "-B", folder, cwd=BUILD)
    return next(folder.glob("*.deb"))


def test_the_deb_trains(work, deb):
    assert "libpng" in run("dpkg-deb", "--field", deb, "Depends")
    run("dpkg-deb", "--extract", deb, work.path / "root")
    library, version, *_ = run("dpkg-deb", "--info", deb, "shlibs").split()
    assert list(work.path.glob(f"root/usr/**/{library}.so.{version}"))
    config = work.config(tiny(devices={"cpu": 2}))
    assert "completed" in without_checkout(work, "root/usr/bin/gputrain", "--config", config)


def test_the_deb_fine_tunes_from_the_hub(work, deb, model_hub):
    run("dpkg-deb", "--extract", deb, work.path / "root")
    fine_tune_from_the_hub(
        work,
        work.path / "root/usr/share/doc/gputrain/examples",
        "root/usr/bin/gputrain",
        "--config",
        "run.yaml",
    )


@pytest.mark.soak
def test_a_project_fetches_and_builds_it(work, model_hub):
    """What is committed, for the CPU."""
    run("git", "clone", "--quiet", ROOT, work.path / "remote")
    run("git", "-C", work.path / "remote", "checkout", "--quiet", "-B", "main")
    work.config(tiny(devices={"cpu": 2}))
    options = [
        f"-DGPUTRAIN_GIT_URL=file://{work.path}/remote",
        "-DGPUTRAIN_CUDA=OFF",
        "-DCMAKE_UNITY_BUILD=ON",
    ]
    build_and_train(work, "remote/examples/embed", "-DCMAKE_CXX_VISIBILITY_PRESET=hidden", *options)
    fine_tune_from_the_hub(work, work.path / "remote/examples", "app/minimal")


@pytest.mark.parametrize(
    ("helper", "arguments"), [("worker", ["--config", "run.yaml"]), ("probe", ["devices"])]
)
def test_a_helper_of_another_version_is_refused(work, installed, helper, arguments):
    file = installed / f"libexec/gputrain/gputrain-{helper}"
    file.rename(file.with_suffix(".real"))
    assert f"cannot find gputrain-{helper}" in without_checkout(
        work, installed / "bin/gputrain", *arguments, code=1
    )
    file.write_text('#!/bin/sh\nexec "$0.real" 0.0.1\n')  # as if an older gputrain had started it
    file.chmod(0o755)
    err = without_checkout(work, installed / "bin/gputrain", *arguments, code=1)
    assert f"gputrain-{helper} is of another version" in err


def test_the_version_names_the_libraries(cuda_build):
    libraries = r"CUDA 1\d\.\d, cuBLAS 1\d[\d.]+, cuDNN 9[\d.]+, NCCL 2[\d.]+"
    pattern = rf"gputrain [\d.]+ \({libraries}\)(, built without .+)?\n"
    assert re.fullmatch(pattern, run(GPUTRAIN, "--version"))


def test_the_library_shows_its_host_only_its_own_names():
    library = BUILD / "libgputrain.so"
    exported = run("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library).splitlines()
    assert exported and all(re.match(r"(typeinfo (name )?for )?gputrain::", name) for name in exported)
    assert not re.search("libcu(?!rl)|libnccl", run("readelf", "--dynamic", library))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("gputrain e", ["eval", "export"]),
        ("gputrain --gp", ["--gpus"]),
        ("gputrain --gpus a", ["all", "auto"]),
        ("gputrain submit --gp", ["--gpus-per-node"]),
        ("gputrain --config r", []),
    ],
)
def test_bash_completes_commands_and_flags(work, typed, offered):
    script = f"""PATH={BUILD}:$PATH; source {ROOT}/runtime/apps/completion.bash
        COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}; _gputrain; echo "${{COMPREPLY[@]}}" """
    assert run("bash", "-c", script).split() == offered


def test_the_manuals_snippets_run(work, installed):
    """One after the other, with the CPU in place of the GPUs that they name."""
    pages = (ROOT / "README.md").read_text() + (ROOT / "docs/embedding.md").read_text()
    snippets = re.findall(r"```cpp\n(.*?)```", pages, re.DOTALL)
    body = "".join(f"{{\n{snippet}}}\n" for snippet in snippets)
    body = body.replace('"cuda:0"', '"cpu"').replace('"devices.gpus", "1,2"', '"devices.cpu", "2"')
    (work.path / "app.cpp").write_text(f"#include <gputrain/gputrain.hpp>\nint main() {{\n{body}}}\n")
    (cmake,) = re.findall(r"```cmake\n(.*?)```", pages, re.DOTALL)
    (work.path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.25)\nproject(app CXX)\nadd_executable(app app.cpp)\n{cmake}"
    )
    run("cmake", "-S", ".", "-B", "out", f"-DCMAKE_PREFIX_PATH={installed}", cwd=work.path)
    run("cmake", "--build", "out", cwd=work.path)
    chat = {
        "format": "text",
        "train": str(ROOT / "examples/chat.jsonl"),
        "tokenizer": "bytes",
        "chat_format": "chatml",
    }
    model = {"name": "gpt2", "options": {"n_positions": 256, "n_embd": 8, "n_layer": 1, "n_head": 1}}
    config = work.config({"model": model, "data": chat, "train": {"max_steps": 1}}, "chat.yaml")
    work.command("--config", config, "--cpu", 1, "--output", "runs/chat")
    run("out/app", cwd=work.path, env=work.env)
    assert len(list(work.path.glob("runs/run-*/model.safetensors"))) == 2
    assert (work.path / "model.safetensors").exists() and (work.path / "tuned/config.json").exists()
