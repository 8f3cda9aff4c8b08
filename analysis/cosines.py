"""Cosines between the tasks' gradients in each shared layer, with two controls."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from accelerate.utils import send_to_device
from msgspec.structs import replace
from torch import Tensor, nn

from joint.config import HOP_LENGTH, ModelConfig
from joint.config.joint_training import DEFAULT_LOSS_WEIGHTS, JointTrainConfig
from joint.data.batches import Batch
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.registry import get_loss_tasks
from joint.train.joint.objective import JointObjective
from joint.train.multitask.tasks import get_task_losses

BETWEEN_TASKS, SHUFFLED_LABELS, SAME_TASK = "between tasks", "shuffled labels", "{}, two batches"
BUILT_IN_TASKS = ("asr", "speaker", "tts", "match")
VOCODER_ERROR = "a vocoder has no tasks to compare: gradient analysis needs a joint model"

Gradients = dict[str, dict[str, Tensor]]  # task -> layer -> flattened gradient


def get_plugin_tasks(config: JointTrainConfig) -> set[str]:
    """Return the tasks of the plugin heads and losses that have a non-zero weight in `config`."""
    tasks = get_loss_tasks()
    return {tasks[name] for name in tasks.keys() - DEFAULT_LOSS_WEIGHTS if config.weights.get(name)}


def is_speaker_shared(model: ModelConfig, config: JointTrainConfig) -> bool:
    """Whether the speaker head reads a trained speech encoder, or a plugin task may read the speaker head."""
    reads_trained_encoder = not model.speaker.mel and not model.speech.frozen
    return "speaker" in model.tasks and (reads_trained_encoder or bool(get_plugin_tasks(config)))


def check_shared(model: ModelConfig, config: JointTrainConfig) -> None:
    """Raise unless two tasks of `model`, or of the plugins that `config` enables, can share a layer."""
    plugin_tasks = get_plugin_tasks(config)
    shares_with_asr = "asr" in model.tasks and ("tts" in model.tasks or is_speaker_shared(model, config))
    if not shares_with_asr and not (plugin_tasks and len({*model.tasks, *plugin_tasks}) > 1):
        raise JointError(f"model.tasks={list(model.tasks)}: no layer is shared by two tasks")


def measure(
    objective: JointObjective, batches: Iterable[Batch], step: int = 0, label_pool: Sequence[Utterance] = ()
) -> pd.DataFrame:
    """Return the `cosine` and `norm_ratio` for each of `batches`, task pair, comparison and layer, at `step`.

    Runs a copy of `objective` in training mode, and restores the random state. See `shuffle_labels` for `label_pool`.
    """
    check_shared(objective.network.config, objective.config)
    device = next(objective.parameters()).device
    class_count = len(objective.heads.speaker.centroids) if "speaker" in objective.heads else 1
    rows: list[dict[str, object]] = []
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        objective = copy.deepcopy(objective).train()
        objective.aligner_steps, objective.config = 0, _force_text_decoding(objective.config)
        previous: Gradients = {}
        for index, batch in enumerate(batches):
            torch.manual_seed(index)
            batch = objective.encoder_cache.add_features(batch) if objective.encoder_cache else batch
            current = _compute_task_gradients(objective, send_to_device(batch, device), step)
            shuffled_batch = shuffle_labels(batch, class_count, label_pool)
            shuffled = _compute_task_gradients(objective, send_to_device(shuffled_batch, device), step)
            rows += [{"batch": index} | row for row in compare_gradients(current, shuffled, previous)]
            previous = {} if index % 2 else current  # disjoint pairs of batches are independent
    return pd.DataFrame(rows, columns=["batch", "pair", "comparison", "layer", "cosine", "norm_ratio"])


def compute_layer_gradients(network: nn.Module, losses: Mapping[str, Tensor]) -> Gradients:
    """Return the gradient of each of `losses` by layer: a module's direct parameters, as one vector.

    A zero or non-finite gradient has no direction, and is omitted.
    """
    parameters = {name: x for name, x in network.named_parameters() if x.requires_grad}
    gradients: Gradients = {}
    for task, loss in losses.items():
        tensors = torch.autograd.grad(loss, [*parameters.values()], retain_graph=True, materialize_grads=True)
        by_layer: dict[str, list[Tensor]] = {}
        for name, gradient in zip(parameters, tensors, strict=True):
            by_layer.setdefault(name.rpartition(".")[0], []).append(gradient.flatten())
        vectors = {layer: torch.cat(parts) for layer, parts in by_layer.items()}
        gradients[task] = {layer: x for layer, x in vectors.items() if 0 < x.norm() < torch.inf}
    return gradients


def compare_gradients(current: Gradients, shuffled: Gradients, previous: Gradients) -> Iterator[dict[str, object]]:
    """Yield a row for each task pair of `current`, comparison and shared layer.

    The controls use the same batch with `shuffled` labels, and the `previous` batch.
    """
    for a, b in combinations(current, 2):
        comparisons = {
            BETWEEN_TASKS: (current[a], current[b]),
            SHUFFLED_LABELS: (shuffled.get(a, {}), shuffled.get(b, {})),
            SAME_TASK.format(a): (current[a], previous.get(a, {})),
            SAME_TASK.format(b): (current[b], previous.get(b, {})),
        }
        for comparison, (first, second) in comparisons.items():
            for layer in current[a]:
                if layer in current[b] and layer in first and layer in second:
                    x, y = first[layer].double(), second[layer].double()
                    values = {
                        "cosine": (x @ y / (x.norm() * y.norm())).item(),
                        "norm_ratio": (x.norm() / y.norm()).item(),
                    }
                    yield {"pair": f"{a} / {b}", "comparison": comparison, "layer": layer, **values}


def shuffle_labels(batch: Batch, class_count: int, label_pool: Sequence[Utterance] = ()) -> Batch:
    """Return `batch` with the same audio, random speakers out of `class_count`, and shuffled labels.

    Sequences are permuted within their row, because another row's would often not fit the audio's length.
    Other extra manifest fields come from a random utterance of `label_pool` (default: of the batch).
    """
    shuffled = batch | {"speakers": torch.randint(class_count, batch["speakers"].shape)}
    rng, pool = np.random.default_rng(torch.initial_seed()), label_pool or batch["utterances"]
    shuffled["utterances"] = [_shuffle_fields(u, pool[int(rng.integers(len(pool)))], rng) for u in batch["utterances"]]
    lengths = {
        "characters": batch.get("character_lengths"),
        "tokens": batch.get("token_lengths"),
        "encoder_logits": batch["sample_lengths"] // HOP_LENGTH,
    }
    for name, row_lengths in lengths.items():
        if name in batch and row_lengths is not None:
            shuffled[name] = batch[name].clone()
            for row, length in zip(shuffled[name], row_lengths.tolist(), strict=True):
                row[:length] = row[torch.randperm(length)]
    return shuffled


def _shuffle_fields(utterance: Utterance, source: Utterance, rng: np.random.Generator) -> Utterance:
    extra = {
        name: [value[i] for i in rng.permutation(len(value))]
        if isinstance(value, list)
        else source.extra.get(name, value)
        for name, value in utterance.extra.items()
    }
    return dataclasses.replace(utterance, extra=extra)


def _force_text_decoding(config: JointTrainConfig) -> JointTrainConfig:
    """Training decodes random rows from detached speech embeddings, which give the encoders no mel gradient.

    Decoding every row from text, with the mel weight scaled down by that probability, gives the same expected
    gradient with less variance. GAN losses are disabled, because a model directory has no discriminators.
    """
    weights = config.weights | {"mel": config.weights["mel"] * (1 - config.speech_probability)}
    return replace(config, speech_probability=0.0, adversarial_after=None, weights=weights)


def _compute_task_gradients(objective: JointObjective, batch: Batch, step: int) -> Gradients:
    """Differentiate each task's weighted losses, then restore the buffers (batch norm statistics, mean voices)."""
    saved_buffers = [buffer.clone() for buffer in objective.buffers()]
    losses = {name: loss for name, loss in objective(batch, step).items() if loss.requires_grad}
    task_losses = {
        task: torch.stack(terms).sum()
        for task, names in get_task_losses(objective.config).items()
        if (terms := [losses[name] for name in names if name in losses])
    }
    gradients = compute_layer_gradients(objective.network, task_losses)
    for buffer, saved in zip(objective.buffers(), saved_buffers, strict=True):
        buffer.copy_(saved)
    return gradients
