"""`joint speaker calibrate`: select recordings, embed them in simulated conditions, and fit a calibration."""

import logging
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from joint.audio.io import read_audio
from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE
from joint.data.utterance import Utterance, group_by_speaker, sample_evenly
from joint.errors import AudioError, JointError
from joint.runtime.protocol import Runtime
from joint.storage.speaker_calibration import SpeakerCalibration
from joint.tasks.speakers.calibration_files import compute_head_checksum, load_calibration
from joint.tasks.speakers.profile import compute_profile
from joint.tasks.voices import read_voice_sample
from joint.train.speaker_calibration.conditions import ConditionSimulator
from joint.train.speaker_calibration.fit import Observation, fit_calibration

log = logging.getLogger(__name__)

MIN_SPEAKER_COUNT, RECOMMENDED_SPEAKER_COUNT = 8, 30
_MIN_CORPUS_SPEAKER_COUNT, _MAX_SPEAKER_COUNT = 150, 1000  # selected from each corpus, if it has them
_UTTERANCE_COUNT = 2000  # shared among the speakers, with at least two each


def calibrate_speakers(
    runtime: Runtime, corpora: Sequence[Sequence[Utterance]], simulator: ConditionSimulator, adapt: bool
) -> SpeakerCalibration:
    """Fit the calibration of the speaker head of `runtime` to `corpora`, the utterances of each manifest.

    With `adapt`, the model's own calibration, if it has one, is the `base` of `fit_calibration`.
    """
    base = load_calibration(runtime.directory) if adapt else None
    selected = select_utterances(corpora)
    _check_speaker_count(len({utterance.speaker for _, utterance in selected}))
    observations = [*_observe_utterances(runtime, selected, simulator)]
    speakers = {observation.speaker for observation in observations}
    _check_speaker_count(len(speakers))
    if len(speakers) < RECOMMENDED_SPEAKER_COUNT:
        log.warning(
            "%d speakers give an imprecise calibration: use %d or more", len(speakers), RECOMMENDED_SPEAKER_COUNT
        )
    if training_speakers := speakers & runtime.speakers.keys():
        log.warning("%d of the speakers trained this model, so error rates will be higher", len(training_speakers))
    return fit_calibration(observations, compute_head_checksum(runtime.directory), base)


def select_utterances(corpora: Sequence[Sequence[Utterance]]) -> list[tuple[int, Utterance]]:
    """Return a bounded sample of `corpora`, with each utterance's corpus index.

    Speakers with one recording show less variation, so they are used only in a corpus with few other speakers.
    """
    groups: list[tuple[int, list[Utterance]]] = []
    for corpus, utterances in enumerate(corpora):
        speaker_groups = group_by_speaker(utterances).values()
        repeated = [group for group in speaker_groups if len(group) > 1][:_MAX_SPEAKER_COUNT]
        singles = [group[0] for group in speaker_groups if len(group) == 1]
        missing_count = _MIN_CORPUS_SPEAKER_COUNT - len(repeated)
        singles = sample_evenly(singles, missing_count) if missing_count > 0 else []
        groups += [(corpus, group) for group in (*repeated, *([single] for single in singles))]
    count = max(_UTTERANCE_COUNT // max(len(groups), 1), 2)
    return [(corpus, utterance) for corpus, group in groups for utterance in sample_evenly(group, count)]


def _check_speaker_count(speaker_count: int) -> None:
    if speaker_count < MIN_SPEAKER_COUNT:
        raise JointError(f"calibration needs at least {MIN_SPEAKER_COUNT} speakers, and --data has {speaker_count}")


def _observe_utterances(
    runtime: Runtime, utterances: Sequence[tuple[int, Utterance]], simulator: ConditionSimulator
) -> Iterator[Observation]:
    for corpus, utterance in tqdm(utterances, "calibrate", unit="file", disable=None):
        try:
            audio = Audio(read_audio(utterance.wav, utterance.start, utterance.end, utterance.channel), SAMPLE_RATE)
            samples = read_voice_sample(audio)
        except AudioError as error:
            log.warning("id %r is skipped: %s", utterance.id, error)
            continue
        for condition, simulated in simulator.simulate_conditions(samples, utterance.id).items():
            yield Observation(utterance.speaker, condition, compute_profile(runtime, simulated), corpus)
