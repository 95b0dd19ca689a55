"""Downloads, from a stand-in for the Hub that listens on loopback."""

import hashlib
import json
import shutil
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from conftest import ROOT, tiny

COMMIT = "5" * 40
NAME = "hf:owner/model"


class Handler(BaseHTTPRequestHandler):
    """As the Hub does, it redirects a small file within itself, and a large one to another server."""

    def do_HEAD(self):  # noqa: N802
        hub, name = self.server.hub, self.path.split("/")[-1]
        is_storage = self.server is hub.storage
        hub.requests.append(
            (is_storage, self.command, name, self.headers["Authorization"], self.headers["Range"])
        )
        if hub.busy:
            return self.answer(*hub.busy.pop(0))
        if hub.token and not is_storage and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if name not in hub.files:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": hub.commit})
        data = hub.files[name]
        if "/resolve/" not in self.path:
            return self.send_file(data, is_storage)
        if name.endswith(".json"):
            tag, place = (
                hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest(),
                {"Location": f"/cache/{name}"},
            )
        else:
            tag = hub.checksum or hashlib.sha256(data).hexdigest()
            place = {
                "Location": f"http://127.0.0.1:{hub.storage.server_port}/{name}",
                "X-Linked-Size": len(data),
            }
        return self.answer(302, {"X-Repo-Commit": hub.commit, "X-Linked-Etag": f'"{tag}"'} | place)

    do_GET = do_HEAD  # noqa: N815

    def answer(self, status, headers):
        self.send_response(status)
        for key, value in ({"Content-Length": 0} | headers).items():
            self.send_header(key, value)
        self.end_headers()

    def send_file(self, data, is_storage):
        hub = self.server.hub
        first = int(self.headers["Range"][6:-1]) if self.headers["Range"] and hub.has_ranges else 0
        self.answer(206 if first else 200, {"Content-Length": len(data) - first})
        if self.command == "GET":
            if is_storage:
                hub.on_download()
            self.wfile.write(data[first:][: hub.cuts.pop(0) if hub.cuts and is_storage else None])

    def log_message(self, *_):
        pass


class Hub:
    def __init__(self, files):
        self.files, self.requests, self.cuts, self.busy = files, [], [], []
        self.commit, self.token, self.checksum, self.has_ranges = COMMIT, None, None, True
        self.on_download = lambda: None
        self.front, self.storage = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
        for server in self.front, self.storage:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        for server in self.front, self.storage:
            server.shutdown()
            server.server_close()

    def downloads(self):
        """Returns the range that each request for the weights asked for."""
        return [request[4] for request in self.requests if request[:2] == (True, "GET")]


@pytest.fixture
def hub(work):
    save = pytest.importorskip("safetensors.numpy", reason="needs safetensors").save
    options = {"embedding_size": 4, "hidden_sizes": [384], "depths": [1], "layer_type": "basic"}
    model = {"name": "transformers_resnet", "options": options}
    start = work.train(tiny(model=model, data={"shape": [3, 8, 8], "classes": 2}, train={"max_steps": 1}))
    processor = {"size": 8, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    files = {"config.json": {"model_type": "resnet"} | options, "preprocessor_config.json": processor}
    stand_in = Hub(
        {name: json.dumps(value).encode() for name, value in files.items()}
        | {"model.safetensors": save(start.weights)}
    )
    work.env = {
        key: value
        for key, value in work.env.items()
        if not key.startswith("HF_") and "proxy" not in key.lower()
    }
    work.env |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{stand_in.front.server_port}",
        "HF_HOME": str(work.path / "hf"),
    }
    yield stand_in
    stand_in.close()


def cached(work):
    return work.path / "hf/hub/models--owner--model/snapshots" / COMMIT / "model.safetensors"


def test_the_token_opens_a_gated_model_and_goes_to_no_other_server(work, hub):
    hub.token = "secret"
    assert "is gated" in work.command("model", NAME, code=2).err
    assert "100% of 5 MB" in work.command("model", NAME, env={"HF_TOKEN": "secret"}).err
    assert {request[3] for request in hub.requests if request[0]} == {None}
    assert cached(work).read_bytes() == hub.files["model.safetensors"]
    (work.path / "hf/token").write_text("secret\n")
    work.command("model", "hf:owner/other")


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_cut_download_goes_on_where_it_ended(work, hub, has_ranges):
    hub.has_ranges, hub.cuts = has_ranges, [1000, 0, 0, 0]
    assert "cannot get model.safetensors" in work.command("model", NAME, code=2).err
    assert not cached(work).exists()
    work.command("model", NAME)
    assert hub.downloads() == [None] + 4 * ["bytes=1000-"]
    assert cached(work).read_bytes() == hub.files["model.safetensors"]


def test_a_stop_ends_a_download(work, hub):
    config = work.config(tiny(data={"shape": [3, 8, 8], "classes": 2}) | {"model": NAME})
    hub.on_download = lambda: (run.terminate(), time.sleep(1))
    run = work.start("--config", config, "--cpu", 1)
    assert "stopped before the run began" in run.communicate()[0]
    assert not cached(work).exists()


def test_a_download_with_a_wrong_checksum_is_discarded(work, hub):
    hub.checksum = "0" * 64
    assert "wrong checksum" in work.command("model", NAME, code=2).err
    assert not list(work.path.glob("hf/hub/*/blobs/000*"))


def test_no_name_leads_out_of_the_cache(work, hub):
    for name in "hf:../model", "hf:owner/model@../../x", "hf:owner/model/more", "hf:owner":
        assert "is not the name of a model" in work.command("model", name, code=2).err
    assert not hub.requests
    hub.checksum = "../../../../escaped"
    assert "no size or checksum" in work.command("model", NAME, code=2).err
    hub.commit = "../../../../escaped"
    assert "names no commit" in work.command("model", "hf:owner/other", code=2).err
    assert not list(work.path.glob("**/escaped*"))


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(work, hub):
    hub.files["config.json"] = b'{"model_type": "swin"}'
    for refused in work.command("model", NAME, code=2), work.train(tiny() | {"model": NAME}, code=2):
        assert f"{NAME} has the architecture swin" in refused.err
    assert {request[2] for request in hub.requests} == {"config.json"}


def test_ranks_and_jobs_download_once_and_then_work_offline(work, hub):
    config = tiny(data={"shape": [3, 8, 8], "classes": 2}, train={"max_steps": 1}) | {"model": NAME}
    name = work.config(config)
    work.command("--config", name, "--cpu", 1, "--dry-run")
    assert hub.downloads() == []
    jobs = [work.start("--config", name, "--cpu", 2, "--output", f"job-{i}") for i in range(3)]
    assert [job.wait() for job in jobs] == [0, 0, 0]
    assert hub.downloads() == [None]
    assert f"{NAME}@{COMMIT}" in (work.path / "job-0/config.yaml").read_text()

    hub.requests.clear()
    offline = work.train(config, env={"HF_HUB_OFFLINE": "1"})
    assert (
        "HF_HUB_OFFLINE is set"
        in work.command("model", "hf:owner/other", env={"HF_HUB_OFFLINE": "1"}, code=2).err
    )
    assert not hub.requests
    unreachable = work.train(config, env={"HF_ENDPOINT": f"http://127.0.0.1:{work.reserve_port()}"})
    assert np.array_equal(offline.weights["classifier.1.bias"], unreachable.weights["classifier.1.bias"])


def test_submit_downloads_first_so_that_the_job_can_run_offline(work, hub):
    sbatch = work.path / "sbatch"
    sbatch.write_text("#!/bin/sh\necho 7\n")
    sbatch.chmod(0o755)
    config = work.config(
        tiny(data={"shape": [3, 8, 8], "classes": 2}, train={"max_steps": 1}) | {"model": NAME}
    )
    path = {"PATH": f"{work.path}:{work.env['PATH']}"}
    work.command("submit", "--config", config, "--cpu", 1, "--output", "job", env=path)
    assert hub.downloads() == [None]
    work.command(
        "--config", "job/slurm-config.yaml", "--cpu", 1, "--output", "job", env={"HF_HUB_OFFLINE": "1"}
    )


def test_huggingface_hub_finds_what_was_downloaded(work, hub):
    client = pytest.importorskip("huggingface_hub", reason="needs huggingface_hub")
    work.command("model", NAME)
    cache = work.path / "hf/hub"
    assert client.try_to_load_from_cache("owner/model", "model.safetensors", cache) == str(cached(work))
    assert not client.scan_cache_dir(cache).warnings


def test_a_busy_hub_is_asked_again_when_it_says(work, hub):
    hub.busy = [(429, {"Retry-After": 2}), (503, {})]
    start = time.monotonic()
    assert "the Hub is busy" in work.command("model", NAME).err
    assert time.monotonic() - start > 2
    hub.requests.clear()
    hub.busy = [(500, {"Retry-After": 1})] * 9
    assert "it answers 500" in work.command("model", "hf:owner/other", code=2).err
    assert len(hub.requests) == 5


@pytest.mark.parametrize("fetcher", ["model", "submit", "huggingface_hub"])
def test_a_language_model_that_was_fetched_trains_offline(work, hub, fetcher):
    stored = ROOT / "tests/formats/2/chat"
    hub.files = {file.name: file.read_bytes() for file in (stored / "base").iterdir()}
    data = {"format": "text", "train": str(stored / "chat.jsonl")}
    config = work.config({"model": NAME, "data": data, "train": {"max_steps": 1}})
    work.command(*(["submit", "--print", "--config", config] if fetcher == "submit" else ["model", NAME]))
    if fetcher == "huggingface_hub":  # Its snapshot_download marks no file as absent.
        shutil.rmtree(work.path / "hf/hub/models--owner--model/.no_exist")
    assert work.train(work.path / config, env={"HF_HUB_OFFLINE": "1"}).json["steps"] == 1


def test_a_site_can_name_its_own_authority(work, hub):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out site.pem -subj /CN=site"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=work.path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(work.path / "site.pem", work.path / "key.pem")
    hub.front.socket = context.wrap_socket(hub.front.socket, server_side=True)
    work.env = {key: value for key, value in work.env.items() if not key.endswith("_CA_BUNDLE")}
    work.env["HF_ENDPOINT"] = work.env["HF_ENDPOINT"].replace("http:", "https:")
    assert "certificate" in work.command("model", NAME, code=2).err
    work.command("model", NAME, env={"SSL_CERT_FILE": str(work.path / "site.pem")})
