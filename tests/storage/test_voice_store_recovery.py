"""Voice stores with damaged recordings, a full disk, and names in several normalization forms."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from serving import run_server

import joint
from joint.storage.voice_store import VoiceStore
from joint.tasks.voices import decode_flac, encode_flac

NFC_NAME, NFD_NAME = "Jos\u00e9", "Jose\u0301"
PAGE_SIZE = 4096


def make_recording(seed):
    return encode_flac(np.random.default_rng(seed).standard_normal(16_000, np.float32))


def embed_flac(flac):
    return decode_flac(flac)[:4]


def execute_sql(store, statement, *parameters):
    with closing(sqlite3.connect(store.path)) as database, database:
        return database.execute(statement, parameters).fetchall()


def damage_recording(store, name, kind):
    ((row_id, flac),) = execute_sql(store, "SELECT rowid, flac FROM recordings WHERE name = ? LIMIT 1", name)
    if kind == "zeroed page":
        content = bytearray(store.path.read_bytes())
        middle = len(flac) // 2
        offset = max(content.find(flac[start : start + 32]) for start in (middle, middle + 32))
        offset -= offset % PAGE_SIZE
        content[offset : offset + PAGE_SIZE] = bytes(PAGE_SIZE)
        store.path.write_bytes(content)
    else:
        blobs = {"zeroed bytes": flac[:5000] + bytes(600) + flac[5600:], "truncated": flac[:9000], "text": "x"}
        execute_sql(store, "UPDATE recordings SET flac = ? WHERE rowid = ?", blobs[kind], row_id)


@pytest.fixture
def store():
    store = VoiceStore()
    store.add_recordings("ada", [make_recording(0)])
    store.add_recordings("bob", [make_recording(1)])
    return store


@pytest.fixture(params=["zeroed bytes", "truncated", "text", "zeroed page"])
def damage_kind(request):
    return request.param


def test_damaged_recording_affects_only_its_speaker(store, damage_kind, caplog):
    damage_recording(store, "ada", damage_kind)
    assert list(store.load_embeddings("model", embed_flac)) == ["bob"]
    (warning,) = caplog.messages
    assert "'ada'" in warning and str(store.path) in warning
    assert store.count_recordings() == {"ada": 1, "bob": 1} and len(store.read_recordings("bob")) == 1
    with pytest.raises(joint.JointError, match="'ada' is damaged"):
        store.read_recordings("ada")
    store.remove_speaker("ada")
    assert store.count_recordings() == {"bob": 1} and len(decode_flac(store.read_recordings("bob")[0])) == 16_000
    assert store.path.read_bytes().count(b"fLaC") == 1
    assert execute_sql(store, "PRAGMA integrity_check") == [("ok",)]


def test_enrolling_again_repairs_a_damaged_recording(store, damage_kind, caplog):
    damage_recording(store, "ada", damage_kind)
    store.add_recordings("ada", [make_recording(2)])
    assert len(store.read_recordings("ada")) == 1 and len(caplog.messages) == 1
    store.add_recordings("ada", [make_recording(0)])
    assert len(store.read_recordings("ada")) == 2 and len(caplog.messages) == 1
    assert store.count_recordings() == {"ada": 2, "bob": 1}


def test_damaged_cached_embedding_is_recomputed(store):
    expected = store.load_embeddings("model", embed_flac)
    execute_sql(store, "UPDATE embeddings SET vector = zeroblob(length(vector))")
    np.testing.assert_equal(store.load_embeddings("model", embed_flac), expected)


def test_commands_report_a_damaged_recording_in_one_line(cli, model, sentence, tone_manifest, tmp_path):
    model.enroll("ada", tone_manifest.parent / "0.wav")
    damage_recording(model.store, "ada", "zeroed bytes")
    with pytest.raises(joint.JointError, match="every recording is damaged"):
        model.identify(sentence.path)
    model.enroll("bob", sentence.path)
    result = cli("speaker", "identify", sentence.path)
    assert (result.status, result.out.split()[0], result.err.count("\n")) == (0, "bob", 1)
    assert "'ada'" in result.err
    result = cli("tts", "Hi", "--voice", "ada", "-o", tmp_path / "out.wav")
    assert (result.status, result.err.count("\n")) == (2, 1) and "'ada' is damaged" in result.err
    assert model.speak("Hi", "bob").duration > 0
    assert {word.speaker for word in model.transcribe(sentence.path, speakers=True).words} == {"bob"}


@pytest.fixture
def full_disk(monkeypatch):
    """SQLite returns SQLITE_FULL for a write that would grow a database file."""
    connect = sqlite3.connect

    def connect_with_page_limit(path, **options):
        database = connect(path, **options)
        if path != ":memory:":
            database.execute("PRAGMA max_page_count = 1")
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_with_page_limit)


def test_full_disk_fails_only_enrollment(store, full_disk, caplog):
    with pytest.raises(joint.JointError, match="voices.db: .*disk is full"):
        store.add_recordings("eve", [make_recording(2)])
    assert list(store.load_embeddings("model", decode_flac)) == ["ada", "bob"]
    assert caplog.messages == [f"{store.path}: cannot cache embeddings: database or disk is full"]
    assert store.count_recordings() == {"ada": 1, "bob": 1}


def test_store_is_empty_after_its_creation_fails(full_disk):
    with pytest.raises(joint.JointError, match="disk is full"):
        VoiceStore().add_recordings("ada", [make_recording(0)])
    assert VoiceStore().count_recordings() == {}


@pytest.mark.parametrize("name", [NFC_NAME, NFD_NAME], ids=["NFC", "NFD"])
@pytest.mark.parametrize("stored_names", [(NFD_NAME, NFD_NAME), (NFC_NAME, NFD_NAME)], ids=["NFD", "both"])
def test_stored_normalization_forms_are_one_speaker(store, stored_names, name):
    for old_name, stored_name in zip(("ada", "bob"), stored_names, strict=True):
        execute_sql(store, "UPDATE recordings SET name = ? WHERE name = ?", stored_name, old_name)
    assert list(store.count_recordings().items()) == [(NFC_NAME, 2)]
    store.add_recordings(name, [make_recording(1), make_recording(2)])
    assert store.count_recordings()[name] == store.count_recordings().get(name) == len(store.read_recordings(name)) == 3
    embeddings = store.load_embeddings("model", embed_flac)
    assert (list(embeddings), len(embeddings[NFC_NAME])) == ([NFC_NAME], 3)
    store.remove_speaker(name)
    assert store.count_recordings() == {} and b"fLaC" not in store.path.read_bytes()


def test_commands_accept_either_normalization_form(cli, model, tone_manifest):
    assert cli("speaker", "enroll", NFC_NAME, tone_manifest.parent / "0.wav").lines == [f"{NFC_NAME}\t1"]
    assert cli("speaker", "enroll", NFD_NAME, tone_manifest.parent / "2.wav").lines == [f"{NFD_NAME}\t2"]
    assert cli("speaker", "list").lines == [f"{NFC_NAME}\t2"]
    assert model.speak("Hi", NFD_NAME).duration > 0
    assert cli("speaker", "remove", NFD_NAME).status == 0 and cli("speaker", "list").lines == []


def test_server_handles_a_damaged_recording_and_either_normalization_form(model, sentence, tone_manifest):
    model.enroll("ada", tone_manifest.parent / "0.wav")
    damage_recording(model.store, "ada", "zeroed page")
    files = {"file": sentence.path.read_bytes()}
    with run_server(model) as server:
        assert server.http.post("/v1/speakers", data={"name": NFD_NAME}, files=files).is_success
        assert server.http.post("/v1/speakers/identify", files=files).json()["name"] == NFC_NAME
        assert server.http.post("/v1/audio/speech", json={"input": "Hi", "voice": NFD_NAME}).is_success
        response = server.http.post("/v1/audio/speech", json={"input": "Hi", "voice": "ada"})
        assert response.is_client_error and "'ada' is damaged" in response.text
        for name in ("ada", NFD_NAME):
            assert server.http.delete(f"/v1/speakers/{name}").is_success
    assert model.store.count_recordings() == {}
