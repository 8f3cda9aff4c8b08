import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

import joint
from joint.audio.level import normalize_level
from joint.storage.voice_store import VoiceStore
from joint.tasks.voices import decode_flac, encode_flac


def make_waveform(seed):
    return normalize_level(np.random.default_rng(seed).standard_normal(8_000, np.float32))


def make_recording(seed):
    return encode_flac(make_waveform(seed))


def test_store_deduplicates_recordings_and_caches_embeddings_per_model(tmp_path):
    store, calls = VoiceStore(tmp_path / "voices.db"), []

    def embed_flac(flac):
        calls.append(decode_flac(flac))
        return calls[-1][:4]

    store.add_recordings("a'; DROP TABLE recordings; --", [make_recording(0), make_recording(1), make_recording(0)])
    for model, expected in (("one", 2), ("one", 2), ("two", 4), ("one", 4)):
        (embeddings,) = store.load_embeddings(model, embed_flac).values()
        assert (len(embeddings), len(calls)) == (2, expected)
    np.testing.assert_allclose(
        sorted(map(tuple, calls[:2])), sorted([tuple(make_waveform(0)), tuple(make_waveform(1))]), atol=1e-4
    )


def test_store_is_usable_with_another_model(model, tiny_model, tone_manifest):
    for name, index in (("low", 0), ("high", 1)):
        model.enroll(name, tone_manifest.parent / f"{index}.wav")
    for current_model in (model, joint.load(tiny_model), model):
        identity = current_model.identify(tone_manifest.parent / "1.wav", threshold=0.99)
        assert identity.name == "high"


def test_enrollment_is_atomic(model, sentence, tmp_path):
    with pytest.raises(joint.JointError, match="gone.wav"):
        model.enroll("a", sentence.path, tmp_path / "gone.wav")
    assert model.store.count_recordings() == {} and not model.store.path.exists()


def test_concurrent_enrollments_are_all_stored(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda n: VoiceStore(tmp_path / "voices.db").add_recordings(f"s{n}", [make_recording(n)]), range(16)
            )
        )
    assert len(VoiceStore(tmp_path / "voices.db").count_recordings()) == 16


ENROLLMENT_SCRIPT = """
import itertools, sys
import numpy as np
from joint.storage.voice_store import VoiceStore
from joint.tasks.voices import encode_flac
store, rng = VoiceStore(sys.argv[1]), np.random.default_rng(int(sys.argv[2]))
print("ready", flush=True)
sys.stdin.read()
for index in itertools.count():
    store.add_recordings(f"{sys.argv[2]}-{index}", [*map(encode_flac, rng.standard_normal((3, 8_000), np.float32))])
    print(f"{sys.argv[2]}-{index}", flush=True)
"""


def test_committed_enrollments_survive_sigkill_during_writes(tmp_path):
    store, confirmed = VoiceStore(tmp_path / "new" / "voices.db"), []
    with ExitStack() as stack:
        processes = []
        for index in range(6):
            command = [sys.executable, "-c", ENROLLMENT_SCRIPT, store.path, str(index)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            stack.callback(processes[-1].kill)
        assert all(process.stdout.readline() == "ready\n" for process in processes)
        for process in processes:  # they race to create the store
            process.stdin.close()
        for process in processes:
            confirmed += [process.stdout.readline().strip() for _ in range(3)]
            # The journal exists only inside a transaction. For the last process, it can only be that process's.
            while process.poll() is None and not store.path.with_name("voices.db-journal").exists():
                time.sleep(1e-4)
            process.kill()
            confirmed += process.stdout.read().split()
            assert process.wait() == -signal.SIGKILL
    store.add_recordings("afterwards", [make_recording(n) for n in range(3)])
    counts = store.count_recordings()
    assert counts.keys() >= set(confirmed) and set(counts.values()) == {3}
    assert all(len(decode_flac(flac)) == 8_000 for name in counts for flac in store.read_recordings(name))
    with closing(sqlite3.connect(store.path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_store_is_not_locked_while_embeddings_are_computed(tmp_path):
    store = VoiceStore(tmp_path / "voices.db")
    for index, name in enumerate("abc"):
        store.add_recordings(name, [make_recording(index)])

    def embed_flac(flac):
        if "b" in store.count_recordings():
            store.add_recordings("d", [make_recording(3)])
            store.remove_speaker("b")
        return decode_flac(flac)[:4]

    assert list(store.load_embeddings("model", embed_flac)) == ["a", "c"]
    assert list(store.load_embeddings("model", embed_flac)) == ["a", "c", "d"]


def test_removal_erases_audio_and_name_from_the_private_file(tmp_path):
    store = VoiceStore(tmp_path / "voices.db")
    store.add_recordings("somebody", [make_recording(0)])
    assert b"fLaC" in store.path.read_bytes() and store.path.stat().st_mode & 0o077 == 0
    store.remove_speaker("somebody")
    assert b"fLaC" not in store.path.read_bytes() and b"somebody" not in store.path.read_bytes()
    with pytest.raises(joint.JointError, match="not enrolled"):
        store.remove_speaker("somebody")


@pytest.mark.parametrize("name", ["", " a", "Unknown", "a\tb", "a\nb"])
def test_invalid_names_are_rejected(tmp_path, name):
    with pytest.raises(joint.JointError, match="cannot be a name"):
        VoiceStore(tmp_path / "voices.db").add_recordings(name, [make_recording(0)])


def test_name_length_limit(tmp_path):
    with pytest.raises(joint.JointError, match="limit of 200 characters"):
        VoiceStore(tmp_path / "voices.db").add_recordings("a" * 201, [make_recording(0)])


def test_foreign_files_and_newer_formats_are_rejected_unmodified(tmp_path):
    (tmp_path / "notes").write_text("some notes\n" * 100)
    VoiceStore(tmp_path / "newer").add_recordings("a", [make_recording(0)])
    for name, statement in (("other", "CREATE TABLE x (y)"), ("newer", "PRAGMA user_version = 2")):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute(statement)
    for name, cause in (("notes", "not a database"), ("other", "another program"), ("newer", "upgrade joint")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(joint.JointError, match=cause):
            VoiceStore(tmp_path / name).add_recordings("b", [make_recording(1)])
        assert (tmp_path / name).read_bytes() == before
