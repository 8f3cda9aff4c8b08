"""A training run, from a config's name and manifests to a model or vocoder directory."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from filelock import FileLock, Timeout
from msgspec.structs import replace

from joint.config import SAMPLE_RATE, LanguageConfig, RunConfig, load_config
from joint.config.adapter_training import AdapterRunConfig
from joint.data.lists import read_lists
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.files import StrPath
from joint.nn.device import select_rank_device
from joint.storage.model_directory import read_model_info, read_vocoder_info, resolve_model_directory
from joint.train.adapter.task import AdapterTask
from joint.train.checkpoint import CHECKPOINT, TrainerState, read_trainer_state
from joint.train.distillation.task import DistillationTask
from joint.train.joint.task import JointTask
from joint.train.reporting.trackers import select_trackers
from joint.train.resume import run_directory
from joint.train.resume.init_migration import open_init
from joint.train.resume.run_directory import check_extension, check_run_directory, record_run, reject_differences
from joint.train.resume.run_identity import INIT, RunIdentity, compute_identity
from joint.train.task import Callback, TrainingTask
from joint.train.trainer import Trainer
from joint.train.vocoder.task import VocoderTask

log = logging.getLogger(__name__)

_PROCESS_GROUP_TIMEOUT = timedelta(hours=12)  # the other processes wait while the main one validates


def train(
    config: str,
    train_lists: Sequence[StrPath],
    valid_list: StrPath,
    out: StrPath,
    *,
    init: StrPath | None = None,
    minutes: float | None = None,
    overrides: Sequence[str] = (),
    device: str | None = None,
    threads: int | None = None,
    callbacks: Sequence[Callback] = (),
) -> TrainerState:
    """Train into the directory `out`, or resume the run there. `joint train` calls this function.

    `config` is a preset or a YAML file, and `overrides` are `key=value` strings. `train_lists` and `valid_list`
    are manifests. `init` is the model or vocoder directory to start from, and `minutes` limits the training
    time. `device` and `threads` configure torch. `callbacks` get the task and the number of completed steps.
    """
    directory, init_directory = Path(out), None if init is None else resolve_model_directory(init)
    with ExitStack() as stack:
        init_directory, init_digest = stack.enter_context(open_init(init_directory, directory))
        identity, train_set, valid_set = load_run_inputs(config, overrides, train_lists, valid_list, init_directory)
        identity = replace(identity, inputs=identity.inputs | {INIT: init_digest or identity.inputs[INIT]})
        settings, stored = identity.config, check_run_directory(directory, identity, config, init_directory)
        differences = stored.identity.find_differences(identity) if stored else {}
        if stored and stored.finished and not differences and (directory / CHECKPOINT).exists():
            log.info("%s: this run is already finished", directory)
            return read_trainer_state(directory / CHECKPOINT)
        accelerator = _create_accelerator(device, threads, select_trackers(settings.train.trackers), directory)
        directory.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(directory / f".lock{accelerator.process_index}", timeout=0))
        except Timeout:
            raise JointError(f"{directory}: another training run is using this directory") from None
        torch.manual_seed(settings.train.seed)
        with accelerator.main_process_first():
            task = select_task_class(settings)(settings, train_set, valid_set, init_directory, accelerator.device)
            if not (directory / CHECKPOINT).exists():
                task.initialize_new_run()
        trainer = Trainer(task, directory, accelerator)
        if trainer.state.step >= trainer.total_steps:
            reject_differences(directory, f"a run of {trainer.state.step} steps", differences)
        if stored:  # a record of release 0.5.1, or of a run killed after its last checkpoint, can lack `finished`
            limits = stored.identity.config.train
            if trainer.state.is_finished(trainer.compute_total_steps(limits), limits.patience):
                check_extension(directory, stored.identity, identity)
        record = record_run(directory, identity, stored, config) if accelerator.is_main_process else None
        trainer.synchronize_best(identity.digest)
        parameter_count = sum(x.numel() for x in task.objective.parameters() if x.requires_grad)
        log.info("%.2fM trained parameters, %d batches an epoch", parameter_count / 1e6, task.batches.batches_per_epoch)
        state = trainer.run(minutes, callbacks)
        if record and trainer.is_finished:
            run_directory.write_run_record(directory, replace(record, finished=True))
        return state


def load_run_inputs(
    config: str, overrides: Sequence[str], train_lists: Sequence[StrPath], valid_list: StrPath, init: Path | None
) -> tuple[RunIdentity, list[Utterance], list[Utterance]]:
    """Return the identity (with the resolved settings), training set and validation set for `train`'s arguments."""
    settings, datasets, errors = _resolve_config(config, overrides, init), [], []
    need_speaker = bool(settings.model and {"speaker", "tts"} & set(settings.model.tasks))
    for manifests in (train_lists, [valid_list]):
        try:
            datasets.append(read_lists(manifests, need_text=settings.needs_text, need_speaker=need_speaker))
        except JointError as error:
            errors.append(str(error))
    if errors:
        raise JointError("\n".join(errors))
    train_set, valid_set = datasets
    return compute_identity(settings, train_set, valid_set, init), train_set, valid_set


def select_task_class(config: RunConfig) -> type[TrainingTask[Any, Any]]:
    """Return the training task that `config` selects."""
    if isinstance(config, AdapterRunConfig):
        return AdapterTask
    return JointTask if config.model else VocoderTask if config.vocoder else DistillationTask


def _create_accelerator(
    device_name: str | None, thread_count: int | None, trackers: list[str], directory: Path
) -> Accelerator:
    device = select_rank_device(device_name)
    if thread_count:
        torch.set_num_threads(thread_count)
    ddp = DistributedDataParallelKwargs(find_unused_parameters=True)
    process_group = InitProcessGroupKwargs(timeout=_PROCESS_GROUP_TIMEOUT)
    accelerator = Accelerator(
        cpu=device.type == "cpu", kwargs_handlers=[ddp, process_group], log_with=trackers or None, project_dir=directory
    )
    if not accelerator.is_main_process:
        logging.getLogger("joint").setLevel(logging.WARNING)
    return accelerator


def _resolve_config(config: str, overrides: Sequence[str], init: Path | None) -> RunConfig:
    """Load `config` with the architecture of `init`, then apply `overrides`.

    `config` still selects the tasks, and may add heads or an attention decoder, or change the language.
    """
    requested = load_config(config, overrides)
    if init and requested.model:
        model = read_model_info(init).config
        model = replace(
            model,
            tasks=requested.model.tasks,
            language=model.language if requested.model.language == LanguageConfig() else requested.model.language,
            attention=model.attention or requested.model.attention,
            heads=requested.model.heads | model.heads,
        )
        return load_config(config, overrides, {"model": msgspec.to_builtins(model)})
    if init and requested.vocoder:
        vocoder, sample_rate = read_vocoder_info(init).config, requested.vocoder.sample_rate
        if sample_rate > vocoder.sample_rate and not vocoder.melgan:
            vocoder = replace(vocoder, sample_rate=sample_rate)
        if sample_rate not in (SAMPLE_RATE, vocoder.sample_rate):
            cause = "only the rate of a source-filter vocoder without MelGAN can change, and only upwards"
            raise JointError(f"vocoder.sample_rate={sample_rate}, but --init {init} has {vocoder.sample_rate}: {cause}")
        sections = {name: value for name, value in msgspec.to_builtins(vocoder).items() if value}
        if (melgan := requested.vocoder.melgan) and not vocoder.melgan:  # its last stage makes up the rate of `init`
            *factors, last_factor = melgan.upsampling
            upsampling = (*factors, last_factor * vocoder.sample_rate // sample_rate)
            sections["melgan"] = msgspec.to_builtins(replace(melgan, upsampling=upsampling))
        return load_config(config, overrides, {"vocoder": sections})
    return requested
