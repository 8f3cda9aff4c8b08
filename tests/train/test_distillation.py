"""Reuse of the teacher's hidden states in distillation."""

import torch

from joint.config import load_config
from joint.data.lists import read_lists
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY
from joint.train.distillation.task import DistillationTask


@torch.no_grad()
def test_teacher_runs_in_the_objective_once_per_distinct_batch(tone_manifest, tmp_path):
    overrides = [f"data.cache={tmp_path}", "data.crop_seconds=0.5", "data.batch_seconds=0.5", "front_end.reuse=3"]
    utterances, calls = read_lists([tone_manifest]), []
    config = load_config("front_end", overrides)
    task = DistillationTask(config, utterances, utterances, SHIPPED_MODEL_DIRECTORY, torch.device("cpu"))
    task.objective.teacher.encoder.convs.register_forward_hook(lambda *_: calls.append(None))
    batches = [*(task.batches[index] for index in range(6)), task.valid_batches.load_crops(0)]
    assert not calls
    losses = [task.objective(batch, 0)["first"] for batch in batches]
    assert len(calls) == 3
    uncached = [task.objective({"waveform": batch["waveform"]}, 0)["first"] for batch in batches]
    torch.testing.assert_close(losses, uncached, atol=0, rtol=0.01)
