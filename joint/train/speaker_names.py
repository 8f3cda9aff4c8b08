"""Validation of the settings that name speakers."""

import logging
from collections.abc import Collection, Iterable, Sequence

from joint.config import DataConfig
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY, read_model_info

log = logging.getLogger(__name__)


def check_data_speakers(data: DataConfig, train: Sequence[Utterance], init_voices: Collection[str] = ()) -> None:
    """Refuse a name in `data.hold_out` or `data.repeat` that `train` lacks. `init_voices` only cause a warning."""
    speakers = {utterance.speaker for utterance in train}
    if missing := set(data.hold_out) - speakers:
        raise JointError(f"data.hold_out: not in the training manifests: {', '.join(sorted(missing))}")
    check_speaker_names("data.repeat", data.repeat, speakers, "a training speaker", init_voices)


def check_speaker_names(
    key: str, names: Iterable[str], valid_names: Collection[str], expected: str, init_voices: Collection[str]
) -> None:
    """Refuse the `names` of setting `key` that are not in `valid_names`, which `expected` describes.

    Built-in voices of `--init` (`init_voices`) and of the shipped model are skipped with a warning: the
    recipes' configs name them, and also apply to corpora without those speakers.
    """
    if not (missing := [name for name in names if name not in valid_names]):
        return
    built_in_voices = {*init_voices, *read_model_info(SHIPPED_MODEL_DIRECTORY).voices}
    if unknown := [name for name in missing if name not in built_in_voices]:
        raise JointError(f"{key}: not {expected}: {', '.join(unknown)}")
    log.warning("%s: skipped, not %s: %s", key, expected, ", ".join(missing))
