"""Resuming a run whose `--init` was the shipped model of an earlier release."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file, save_file

from joint.storage import model_directory
from joint.storage.earlier_releases import Release, build_earlier_info
from joint.storage.model_copy import copy_model_files
from joint.storage.model_directory import MODEL_JSON, MODEL_WEIGHTS, SHIPPED_MODEL_DIRECTORY, read_model_info
from joint.storage.speaker_calibration import SPEAKER_CALIBRATION_FILE, copy_calibration
from joint.train.checkpoint import CHECKPOINT, select_by_prefix
from joint.train.resume.run_directory import read_run_record
from joint.train.resume.run_identity import INIT

EARLIER_DIGESTS: dict[Release, str] = {  # `hash_model` of the shipped model
    "0.8": "24bd25eaa84e7f03ba1c7fe1a5837f4be4a7acadda6a1be9f1ddfc0cba215fe2",
    "0.9": "86149c14f3ca4993148857c198139c5074c54177411e44679ac2cdb030ce898b",
    "0.10": "c165f9b7f232f44c70001ccdf0fbb614d8f1fd2041339bb38c45247efbc89915",
}
_DIGESTS_WITH_ADAPTERS = (
    "36374715934bf1946a82f388c8dc0ddbfc89ef1950d7d5d2db72f8b4e85db6de",
    "22fa8316f1f065fd318ce215d0da7cf7608df9b2a0838c454700b34bd6bad3f7",
    "d793fc0e03873c00be095c9d0e704ed2f16cac29b11260af5e5f1e437579ab50",
)
_VOICE_TABLE_FILE = Path(__file__).with_name("earlier_voices.safetensors")  # of 0.8 and 0.9
_CALIBRATION_FILE = Path(__file__).with_name("earlier_calibration.safetensors")  # of 0.9 and 0.10


@contextmanager
def open_init(init: Path | None, run_directory: Path) -> Iterator[tuple[Path | None, str | None]]:
    """Yield the directory that serves as `init` for `run_directory`, and the digest that replaces its own, if any."""
    is_resumed = init == SHIPPED_MODEL_DIRECTORY and (run_directory / CHECKPOINT).exists()
    if not (is_resumed and (record := read_run_record(run_directory))):
        yield init, None
        return
    model, digest = record.identity.config.model, record.identity.inputs.get(INIT)
    if digest is None and model and model.speaker.extra_head_count == 2:  # release 0.5.1 stored no digest
        digest = EARLIER_DIGESTS["0.8"]
    release = next((release for release in EARLIER_DIGESTS if EARLIER_DIGESTS[release] == digest), None)
    if release and model:
        with TemporaryDirectory() as directory:
            write_earlier_init(Path(directory), run_directory, release)
            yield Path(directory), digest
    else:  # adapters and distillation read only modules that are unchanged
        yield init, digest if release or digest in _DIGESTS_WITH_ADAPTERS else None


def write_earlier_init(target: Path, run_directory: Path, release: Release) -> None:
    """Write the shipped model to `target` with the settings, voices and speaker calibration of `release`.

    The run's checkpoint supplies its weights. The vocoders, the speaker table and an ensemble's calibration come from
    `run_directory` if it has exported a model.
    """
    copy_model_files(SHIPPED_MODEL_DIRECTORY, target)
    weights = load_file(target / MODEL_WEIGHTS)
    # The shipped voice head is the speaker head of 0.9 and 0.10, to which their calibration was fitted.
    voice_head = select_by_prefix(weights, "voice_head.")
    weights |= {f"speaker.{name}": tensor for name, tensor in voice_head.items()}
    save_file(weights if release == "0.10" else weights | load_file(_VOICE_TABLE_FILE), target / MODEL_WEIGHTS)
    model_directory.write_info(target, build_earlier_info(release))
    if has_model := (run_directory / MODEL_JSON).exists():
        model_directory.copy_auxiliary_files(run_directory, target)
    means = model_directory.read_tables(run_directory, read_model_info(run_directory))[1] if has_model else {}
    model_directory.write_speaker_table(target, means)
    if release == "0.8":
        (target / SPEAKER_CALIBRATION_FILE).unlink()
        copy_calibration(run_directory, target)
    else:
        model_directory.copy_file(_CALIBRATION_FILE, target / SPEAKER_CALIBRATION_FILE)
