"""Hub downloads and cache repair, against a loopback mock hub."""

import errno
import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, file_download

import joint
from joint import JointError, integrity
from joint.config import SpeechEncoderConfig
from joint.evaluate.scorers import WhisperScorer
from joint.hub import fetch_snapshot
from joint.models.encoders.pretrained import fetch_checkpoint, get_teacher_columns
from joint.storage.model_directory import resolve_model_directory

REPO_ID, COMMIT = "mock/encoder", "a" * 40
CONFIG = SpeechEncoderConfig(checkpoint=REPO_ID, revision=COMMIT, layers=(1,))
FILES = {
    "config.json": b'{"model_type": "wav2vec2"}',
    "model.safetensors": bytes(range(256)),
    "vocab.json": b'{"<pad>": 0, "A": 2, "|": 1}',
}


def compute_etag(filename, content):
    if filename.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        state, path = self.server.state, urlsplit(self.path).path
        state.user_agents.append(self.headers["User-Agent"])
        status, headers = 200, {"X-Repo-Commit": state.commit}
        if state.error and state.error_path in path:
            status, headers["X-Error-Code"], body = *state.error, b""
        elif "/tree/" in path:
            listing = [
                {"type": "file", "path": name, "size": len(content), "oid": compute_etag(name, state.originals[name])}
                for name, content in state.files.items()
            ]
            body = json.dumps(listing).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": REPO_ID, "sha": state.commit}).encode()
        elif (filename := path.split("/", 5)[5]) in state.files:
            body, headers["ETag"] = state.files[filename], compute_etag(filename, state.originals[filename])
        else:
            status, headers["X-Error-Code"], body = 404, "EntryNotFound", b""
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        server.state = SimpleNamespace(files=dict(FILES), error=None, error_path="", user_agents=[], server=server)
        server.state.commit, server.state.originals = COMMIT, FILES  # the digests are those of `originals`
        for name, value in {
            "HF_ENDPOINT": endpoint,
            "HF_HUB_CACHE": tmp_path / "hub",
            "HF_HUB_OFFLINE": 0,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1,
            "XDG_CACHE_HOME": tmp_path / "cache",
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, str(value))
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("huggingface_hub.utils._http.time", Mock(wraps=time, sleep=Mock()))  # no backoff
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.state
        server.shutdown()


def read_snapshot(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def assert_fetch_fails(expected_cause):
    with pytest.raises(JointError, match=f"^cannot fetch {REPO_ID}: .*{expected_cause}") as raised:
        fetch_checkpoint(CONFIG)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("timeout", "first_import"),
    [
        ("1500000000", "huggingface_hub.file_download"),
        ("-1", "huggingface_hub.file_download"),
        ("1500000000", "sys"),
        ("inf", "sys"),
        ("", "sys"),
    ],
)
def test_download_succeeds_with_any_timeout_and_sends_no_telemetry(hub, timeout, first_import):
    program = f"import {first_import}, joint.hub; joint.hub.fetch_snapshot({REPO_ID!r}, {[*FILES]})"
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": timeout, "HF_HUB_DOWNLOAD_TIMEOUT": timeout}
    del environment["HF_HUB_DISABLE_TELEMETRY"]
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert hub.user_agents and not any("torch/" in user_agent for user_agent in hub.user_agents)


@pytest.mark.parametrize("revision", [COMMIT, None])
def test_intact_cache_causes_no_request_and_no_hashing(hub, monkeypatch, revision):
    config = SpeechEncoderConfig(checkpoint=REPO_ID, revision=revision)
    fetch_checkpoint(config)
    hub.user_agents.clear()
    monkeypatch.delattr(integrity, "compute_digest")
    assert read_snapshot(fetch_checkpoint(config)) == FILES and not hub.user_agents


@pytest.mark.parametrize(
    ("error", "error_path", "expected_cause"),
    [
        ((404, "RepoNotFound"), "", "does not exist, or is private"),
        ((401, "RepoNotFound"), "", "HF_TOKEN"),
        ((404, "RevisionNotFound"), "", "revision does not exist"),
        ((403, "GatedRepo"), "/resolve/", "gated"),
        ((403, ""), "/resolve/", "HTTP 403"),
        ((404, "EntryNotFound"), "/model.safetensors", "HTTP 404.*model.safetensors"),
        ((503, ""), "", "HTTP 503"),
    ],
)
def test_http_errors_name_their_cause(hub, error, error_path, expected_cause):
    hub.error, hub.error_path = error, error_path
    assert_fetch_fails(expected_cause)


def test_refused_connection_names_the_endpoint(hub):
    hub.server.shutdown()
    hub.server.server_close()
    assert_fetch_fails(f"connection to {constants.ENDPOINT} failed: ConnectError")


@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EACCES])
def test_write_errors_name_the_cache_directory(hub, monkeypatch, error_number):
    def fail_write(*arguments, **options):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(file_download, "http_get", fail_write)
    assert_fetch_fails(f"hub: {os.strerror(error_number)}")


def test_file_absent_from_the_repository_is_named(hub):
    del hub.files["model.safetensors"]
    assert_fetch_fails("model.safetensors not found in the repository")


def test_corrupt_download_is_rejected(hub):
    hub.files["model.safetensors"] = bytes(256)
    assert_fetch_fails("checksum mismatch in the download of model.safetensors")


def test_whisper_download_failure_names_its_cause(hub):
    hub.error = (404, "RepoNotFound")
    with pytest.raises(JointError, match="openai/whisper-base: the repository does not exist"):
        WhisperScorer("cpu").transcribe([])


def replace_with_truncated_copy(path):
    path.unlink()
    path.write_bytes(FILES[path.name][:5])


DAMAGES = {
    "missing_link": lambda path: path.unlink(),
    "missing_blob": lambda path: path.resolve().unlink(),
    "truncated": lambda path: os.truncate(path, 5),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "missing_link_to_empty_blob": lambda path: (os.truncate(path, 0), path.unlink()),
    "truncated_without_symlink": replace_with_truncated_copy,
}


@pytest.mark.parametrize("filename", FILES)
@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_file_is_downloaded_again(hub, filename, damage):
    DAMAGES[damage](fetch_checkpoint(CONFIG) / filename)
    assert read_snapshot(fetch_checkpoint(CONFIG)) == FILES


@pytest.mark.parametrize("has_listing", [True, False])
@pytest.mark.parametrize("damage", ["missing_link", "truncated"])
def test_offline_mode_needs_only_intact_weights(hub, monkeypatch, tmp_path, damage, has_listing):
    directory = fetch_snapshot(REPO_ID, [*FILES], COMMIT)
    if not has_listing:  # the client keeps listings in memory by path, so the cache moves too
        next(directory.parents[1].glob("trees/*")).unlink()
        moved_cache = (tmp_path / "hub").rename(tmp_path / "moved")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(moved_cache))
        directory = moved_cache / directory.relative_to(tmp_path / "hub")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    DAMAGES[damage](directory / "vocab.json")
    assert fetch_checkpoint(CONFIG) == directory
    DAMAGES[damage](directory / "model.safetensors")
    assert_fetch_fails("offline mode is on")


def test_teacher_columns_require_the_vocabulary(hub, monkeypatch):
    (fetch_checkpoint(CONFIG) / "vocab.json").unlink()
    with monkeypatch.context() as offline, pytest.raises(JointError, match="offline mode"):
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        get_teacher_columns(CONFIG, ["_", "a", " "])
    assert get_teacher_columns(CONFIG, ["_", "a", " "]) == [0, 2, 1]


def test_repository_without_vocabulary_is_requested_once(hub):
    del hub.files["vocab.json"]
    fetch_checkpoint(CONFIG)
    hub.user_agents.clear()
    assert get_teacher_columns(CONFIG, ["_", "a"]) == [] and not hub.user_agents


def test_forced_verification_restores_a_truncated_tree_listing(hub, monkeypatch, tmp_path):
    fetch_checkpoint(CONFIG)
    moved_cache = (tmp_path / "hub").rename(tmp_path / "moved")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(moved_cache))
    listing_path = next(moved_cache.glob("*/trees/*"))
    os.truncate(listing_path, 5)
    fetch_snapshot(REPO_ID, [*FILES], COMMIT, force_verify=True)
    assert json.loads(listing_path.read_bytes())["files"].keys() == FILES.keys()


FIXTURES = Path(__file__).parent / "fixtures" / "format1"


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def publish_files(hub, files, commit=COMMIT):
    hub.files, hub.originals, hub.commit = files, files, commit


@pytest.mark.parametrize("name", ["model", "bundle"])
def test_hub_model_gives_the_local_output_and_fetches_only_model_files(hub, name):
    model_files = read_files(FIXTURES / name)
    others = ("checkpoint.safetensors", "pytorch_model.bin", "plugin.py", "vocoders/a/a.pkl", "old/model.json")
    publish_files(hub, model_files | dict.fromkeys(others, b"unused"))
    remote, local = (joint.load(model, device="cpu") for model in ("ada/model", FIXTURES / name))
    assert read_files(remote.runtime.directory) == model_files
    assert (remote.speak("one").samples == local.speak("one").samples).all()


def test_hub_model_follows_its_branch_and_opens_without_the_hub(hub, monkeypatch):
    publish_files(hub, {"model.json": b"1", "model.safetensors": b"first"})
    first = resolve_model_directory("ada/model")
    publish_files(hub, {"model.json": b"1", "model.safetensors": b"second"}, "b" * 40)
    os.truncate(resolve_model_directory("ada/model") / "model.safetensors", 1)
    assert read_files(latest := resolve_model_directory("ada/model")) == hub.files
    hub.server.shutdown()
    hub.server.server_close()
    assert resolve_model_directory(f"ada/model@{COMMIT}") == first != latest
    assert resolve_model_directory("ada/model") == latest
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert resolve_model_directory("ada/model") == latest
    with pytest.raises(JointError, match="offline mode is on"):
        resolve_model_directory("ada/other")


def test_local_path_wins_and_a_mistyped_one_causes_no_request(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("exp/mine").mkdir(parents=True)
    assert resolve_model_directory("exp/mine") == Path("exp/mine")
    for name in ("exp/mien", "./epx/mine", "epx/mine/joint", Path("epx/mine"), "mine"):
        with pytest.raises(JointError, match="not a model directory: it does not exist"):
            joint.load(name, device="cpu")
    assert not hub.user_agents
    publish_files(hub, {"model.json": b"1"})
    assert read_files(resolve_model_directory("hf://exp/mine")) == hub.files


def test_missing_or_foreign_repository_is_refused_in_one_line(hub, cli, tmp_path):
    result = cli("asr", "a.wav", "--model", REPO_ID)
    assert result.status == 2 and "model.json not found in the repository" in result.err
    assert not list((tmp_path / "hub").rglob("blobs/*"))
    hub.error = (401, "RepoNotFound")
    with pytest.raises(JointError, match="^epx/mine: no such directory, and .*the repository does not exist"):
        joint.load("epx/mine")
