"""Repair and eviction of the graph cache."""

import os
import shutil
import time

import numpy as np
import pytest

from joint import integrity
from joint.api import build_serialized_graph
from joint.export import graphs
from joint.runtime import cache_eviction, graph_cache
from joint.runtime.cache_eviction import MAX_IDLE_SECONDS, Lease
from joint.runtime.graph_cache import GraphCache
from joint.runtime.graph_names import GraphName
from joint.runtime.onnx_runtime import OnnxRuntime

SAMPLES = np.random.default_rng(0).normal(0, 0.05, 16000).astype(np.float32)
DAMAGES = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


def get_mel_graph(directory):
    return GraphCache(directory, build_serialized_graph).get_graph(GraphName.COMPUTE_MEL)


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_cache, "user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache" / "graphs"


@pytest.mark.parametrize("suffix", [".onnx", ".weights", ".sha256"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_file_is_rebuilt(tiny_model, cache_root, suffix, damage):
    expected = OnnxRuntime(tiny_model, build_serialized_graph).compute_mel(SAMPLES)
    path = next(cache_root.glob(f"*/mel{suffix}"))
    content = path.read_bytes()
    DAMAGES[damage](path)
    assert np.array_equal(OnnxRuntime(tiny_model, build_serialized_graph).compute_mel(SAMPLES), expected)
    assert path.read_bytes() == content


def test_fingerprint_is_unchanged_by_a_damaged_graph(tiny_model, cache_root):
    expected = OnnxRuntime(tiny_model, build_serialized_graph).fingerprint
    DAMAGES["missing"](next(cache_root.glob("*/speaker.weights")))
    assert OnnxRuntime(tiny_model, build_serialized_graph).fingerprint == expected


def test_intact_graph_is_neither_rebuilt_nor_hashed(tiny_model, cache_root, monkeypatch):
    paths = {get_mel_graph(tiny_model) for _ in range(2)}
    monkeypatch.delattr(integrity, "compute_digest")
    monkeypatch.delattr(graphs, "build_graph")
    assert {get_mel_graph(tiny_model)} == paths


def test_fetch_repairs_corruption_that_metadata_does_not_show(cli, tiny_model, cache_root, monkeypatch):
    monkeypatch.setattr("joint.runtime.onnx_runtime.list_graph_names", lambda *_: [GraphName.COMPUTE_MEL])
    path = get_mel_graph(tiny_model).with_suffix(".weights")
    content = path.read_bytes()
    DAMAGES["zeroed"](path)
    with monkeypatch.context() as patch:  # stamp the corrupt file as verified
        patch.setattr(integrity, "compute_digest", lambda file, git_blob: digests[file.suffix == ".weights"])
        digests = path.with_suffix(".sha256").read_text().split()
        get_mel_graph(tiny_model)
    assert path.read_bytes() != content
    assert cli("fetch", "--model", tiny_model, "--runtime", "onnx").status == 0
    assert path.read_bytes() == content


@pytest.mark.parametrize("package", ["models", "models/asr", "nn"])
def test_key_covers_model_subpackages(tiny_model, tmp_path, monkeypatch, package):
    for name in ("export", "runtime"):
        shutil.copytree(graph_cache._PACKAGE_DIRECTORY / name, tmp_path / name)
    monkeypatch.setattr(graph_cache, "_PACKAGE_DIRECTORY", tmp_path)
    directory = GraphCache(tiny_model, build_serialized_graph).directory
    (tmp_path / package).mkdir(parents=True)
    (tmp_path / package / "head.py").write_text("WIDTH = 1")
    assert GraphCache(tiny_model, build_serialized_graph).directory != directory


def test_changed_model_evicts_its_previous_entry(tiny_model, cache_root, tmp_path):
    model_directory = shutil.copytree(tiny_model, tmp_path / "model")
    get_mel_graph(model_directory)
    with (model_directory / "model.json").open("a") as file:
        file.write("\n")
    path = get_mel_graph(model_directory)
    assert [*cache_root.iterdir()] == [path.parent]


@pytest.fixture
def use_entry(cache_root, tmp_path, monkeypatch):
    def acquire_lease(key, model="first", installation="first"):
        monkeypatch.setattr(cache_eviction, "_INSTALLATION", installation)
        (tmp_path / model).mkdir(exist_ok=True)
        lease = Lease(cache_root / (key * 8), tmp_path / model)
        lease.evict_stale_entries()
        return lease

    return acquire_lease


def list_keys(cache_root):
    return "".join(sorted(path.name[0] for path in cache_root.iterdir()))


def expire_entries(cache_root):
    for path in [*cache_root.rglob("*")]:
        os.utime(path, (time.time() - MAX_IDLE_SECONDS - 60,) * 2)


def test_entry_is_kept_while_in_use(use_entry, cache_root):
    lease = use_entry("a")
    use_entry("b")
    assert list_keys(cache_root) == "ab"
    del lease
    use_entry("b")
    assert list_keys(cache_root) == "b"


def test_entry_of_another_model_is_kept_until_that_model_is_deleted(use_entry, cache_root, tmp_path):
    use_entry("a", model="second")
    use_entry("a")
    expire_entries(cache_root)
    use_entry("b")
    assert list_keys(cache_root) == "ab"
    (tmp_path / "second").rmdir()
    use_entry("b")
    assert list_keys(cache_root) == "b"


def test_entry_of_another_installation_is_kept_until_it_expires(use_entry, cache_root):
    use_entry("a", installation="second")
    expire_entries(cache_root)
    use_entry("a", installation="second")
    use_entry("b")
    assert list_keys(cache_root) == "ab"
    expire_entries(cache_root)
    use_entry("b")
    assert list_keys(cache_root) == "b"


def test_entry_without_leases_is_evicted_unless_read_recently(use_entry, cache_root):
    for name in ("a" * 8, "b" * 8, "unrelated"):
        (cache_root / name).mkdir(parents=True)
        (cache_root / name / "mel.onnx").touch()
    expire_entries(cache_root)
    os.utime(cache_root / ("b" * 8) / "mel.onnx", (time.time(), 0))
    use_entry("c")
    assert list_keys(cache_root) == "bcu"
