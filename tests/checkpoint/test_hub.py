"""Hub names, against a stand-in for the hub on loopback."""

import errno
import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

import speechpt
from speechpt import UserError, finetune
from speechpt.checkpoint.open import open_pretrained
from tests.inference.support import LETTERS, ctc_folder
from tests.support import CPU, command, contents, finetuning, voice

COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class Hub(BaseHTTPRequestHandler):
    """Serves `lab/speech` from the folders `hub/<branch>`."""

    def do_GET(self):
        path = unquote(self.path.partition("?")[0])
        api = re.fullmatch(r"/api/models/(\w+/\w+)(?:/(revision|tree)/(\w+)/?)?", path)
        name, kind, revision = (
            api.groups() if api else re.fullmatch(r"/(\w+/\w+)/resolve/(\w+)/(.*)", path).group(1, 3, 2)
        )
        branch = next((x for x, commit in COMMITS.items() if (revision or "main") in (x, commit)), None)
        if self.server.failure or name != "lab/speech":
            return self.reply(*self.server.failure or (401, "RepoNotFound"))
        if not branch:
            return self.reply(404, "RevisionNotFound")
        files, commit = contents(self.server.folder / branch), COMMITS[branch]
        if api:
            tree = [
                {"type": "file", "path": x, "size": len(y), "oid": hashlib.sha1(y).hexdigest()}
                for x, y in files.items()
            ]
            info = {"id": name, "sha": commit, "siblings": [{"rfilename": x} for x in files]}
            return self.reply(200, body=json.dumps(tree if kind == "tree" else info).encode())
        if kind not in files:
            return self.reply(404, "EntryNotFound", commit=commit)
        self.server.fetched.add(kind)
        self.reply(200, body=files[kind], commit=commit)

    do_HEAD = do_GET

    def reply(self, status, error="", body=b"", commit=""):
        self.send_response(status)
        headers = {"X-Error-Code": error, "X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
        for key, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.failure, server.fetched = tmp_path / "hub", None, set()
    address = "http://{}:{}".format(*server.server_address)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_name_fetches_only_what_is_read_and_then_opens_offline(hub, monkeypatch):
    ctc_folder("hub/main")
    Path("hub/main/pytorch_model.bin").write_text("unread")
    Path("text.txt").write_text("ABBA CAB\nCAB ABBA\n")
    speechpt.lm.run("text.txt", "hub/main/language_model/2gram.arpa", order=2)
    assert open_pretrained("lab/speech").vocabulary == open_pretrained("hf://lab/speech").vocabulary == LETTERS
    assert not {"pytorch_model.bin", "README.md", "language_model/2gram.arpa"} & hub.fetched
    expected = speechpt.load("hub/main", "cpu").transcribe(voice(9000))
    assert speechpt.load("lab/speech", "cpu").transcribe(voice(9000)) == expected
    assert "language_model/2gram.arpa" in hub.fetched
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert speechpt.load("lab/speech", "cpu").transcribe(voice(9000)) == expected


def test_a_run_and_its_card_record_the_revisions_commit(hub, origin, labelled):
    assert command("convert", origin, "hub/v1") == 0
    assert (
        finetune.main([*finetuning(labelled, "lab/speech@v1", updates=1), *CPU])
        == command("convert", "run", "out")
        == 0
    )
    progress = open_pretrained("run").progress
    assert (progress.base_model, progress.base_commit) == ("lab/speech", COMMITS["v1"])
    assert f"lab/speech@{COMMITS['v1']}" in Path("out/README.md").read_text()


def test_an_export_opens_without_the_weights(hub):
    ctc_folder("model")
    assert command("convert", "model", "hub/main", "--onnx") == 0
    found, expected = (speechpt.load(x).transcribe(voice(9000)) for x in ("hf://lab/speech/onnx", "hub/main/onnx"))
    assert found == expected and not {"model.safetensors", "onnx/model.onnx"} & hub.fetched


def test_a_bare_pt_file_opens_by_the_repositorys_name(hub, reference_data, monkeypatch):
    file = next((reference_data / "fairseq" / "checkpoints").glob("pretrain*.pt"))
    for name in ("main/only[1].pt", "v1/a.pt", "v1/older/b.pt"):
        Path("hub", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, f"hub/{name}")
    expected = open_pretrained(file).digest()
    assert (
        open_pretrained("lab/speech").digest() == open_pretrained("hf://lab/speech@v1/older/b.pt").digest() == expected
    )
    for name in ("lab/speech@v1", "hf://lab/speech@v1/c.pt"):
        with pytest.raises(UserError, match=r"Name one, such as hf://lab/speech@v1/(a|older/b)\.pt"):
            open_pretrained(name)
    assert "a.pt" not in hub.fetched
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert open_pretrained("lab/speech").digest() == expected


def test_a_failed_download_gives_its_true_cause(hub, monkeypatch):
    def refused(name, message):
        with pytest.raises(UserError, match=message):
            open_pretrained(name)

    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("time.sleep", lambda _: None)
    ctc_folder("hub/main")
    refused("lab/other", "no such public model")
    refused("lab/speech@v2", "no revision v2")
    for hub.failure, message in (((403, "GatedRepo"), "is gated"), ((429, ""), "limiting"), ((503, ""), "HTTP 503")):
        refused("lab/speech", message)
    hub.failure = None
    with monkeypatch.context() as patch:
        patch.setattr("huggingface_hub.file_download.http_get", full_disk)
        refused("lab/speech", "cache: No space left on device.*HF_HOME")
    hub.shutdown()
    hub.server_close()
    refused("lab/unseen", "could not be reached.*refused")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    refused("lab/unseen", "Unset HF_HUB_OFFLINE")
