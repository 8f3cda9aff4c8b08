"""Data loader workers under the start methods that pickle the dataset."""

import multiprocessing
import pickle
import subprocess
import sys

import pytest
import torch

from joint.config import load_config
from joint.data.lists import read_lists
from joint.data.loader import load_batches
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY
from joint.train.distillation.task import DistillationTask
from joint.train.joint.task import JointTask
from joint.train.vocoder.task import VocoderTask

BATCH_COUNT = 3
RUNS = {
    "utterances": (JointTask, None, "tiny", ["data.noise=0.5", "data.speeds=[1, 1.1]"]),
    "another language": (JointTask, None, "tiny", ["model.language.code=de"]),
    "frozen encoder": (JointTask, SHIPPED_MODEL_DIRECTORY, "finetune", []),
    "speaker crops": (JointTask, None, "base_speaker", ["data.crop_seconds=0.5", "train.weights.speaker_teacher=0"]),
    "vocoder": (VocoderTask, None, "tiny_vocoder", ["data.mels_from=base", "vocoder.sample_rate=24000"]),
    "distillation": (
        DistillationTask,
        SHIPPED_MODEL_DIRECTORY,
        "front_end",
        ["data.crop_seconds=0.5", "front_end.reuse=3"],
    ),
}


class ConcatenatedBatches:
    """Index n gives batch n of every run, so that one set of workers serves all of them."""

    def __init__(self, batches_by_run):
        self.batches_by_run = batches_by_run

    def __getitem__(self, index):
        return {name: batches[index] for name, batches in self.batches_by_run.items()}


@pytest.fixture(scope="module")
def dataset(tone_manifest, tmp_path_factory):
    utterances, batches_by_run = read_lists([tone_manifest])[:4], {}
    shared_overrides = [f"data.cache={tmp_path_factory.mktemp('cache')}", "data.batch_seconds=2", "data.workers=2"]
    for name, (task_class, init, preset, overrides) in RUNS.items():
        config = load_config(preset, [*shared_overrides, *overrides])
        batches_by_run[name] = task_class(config, utterances, utterances, init, torch.device("cpu")).batches
    return ConcatenatedBatches(batches_by_run)


@pytest.fixture(params=sorted({"forkserver", "spawn"} & set(multiprocessing.get_all_start_methods())))
def start_method(request):
    previous_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(request.param, force=True)
    yield
    multiprocessing.set_start_method(previous_method, force=True)


def test_workers_load_the_same_batches_as_the_main_process(dataset, start_method):
    expected = [dataset[index] for index in range(BATCH_COUNT)]
    loaded = list(load_batches(dataset, range(BATCH_COUNT), worker_count=2))
    for actual_batches, expected_batches in zip(loaded, expected, strict=True):
        for run_name, batch in expected_batches.items():
            assert actual_batches[run_name].keys() == batch.keys()
            for key, value in batch.items():
                actual = actual_batches[run_name][key]
                assert actual.equal(value) if torch.is_tensor(value) else actual == value, (run_name, key)


def test_pickled_batches_carry_no_model_weights(dataset):
    assert len(pickle.dumps(dataset)) < 2**20


def test_unpickled_caches_recompute_a_corrupt_entry(dataset):
    batches = dataset.batches_by_run["vocoder"]
    utterance, (caches,) = batches.utterances[0], batches.load_frame_features.args
    assert [cache.name for cache in caches] == ["predicted", "target"]
    for cache in (batches.loader.audio_cache, *caches):
        expected = cache[utterance]
        cache._get_entry_path(utterance).write_bytes(b"truncated")
        torch.testing.assert_close(pickle.loads(pickle.dumps(cache))[utterance], expected)


@pytest.mark.slow
def test_workers_exit_when_training_is_killed():
    program = (
        "import itertools, os; from joint.data.loader import load_batches;"
        "batches = load_batches(range(9), itertools.repeat(7), 1); print(next(batches), flush=True); os._exit(0)"
    )
    # A surviving worker would keep the pipes open until the timeout.
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120).stdout == b"7\n"
