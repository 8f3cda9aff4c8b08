"""`joint evaluate`: compute and format the metrics of each task."""

import logging
from collections.abc import Sequence

from joint.config import ENGLISH
from joint.data.utterance import UNKNOWN_SPEAKER, Utterance, sample_evenly
from joint.errors import JointError
from joint.evaluate.baselines import score_baselines
from joint.evaluate.diarization import COLLAR_SECONDS, read_reference_turns, score_diarization
from joint.evaluate.recognition import score_asr, score_retrieval
from joint.evaluate.scorers import SpeakerSimilarityScorer, WhisperScorer
from joint.evaluate.speakers import MAX_UTTERANCES, score_speakers
from joint.evaluate.synthesis import score_conversion, score_tts
from joint.models.speaker.resemblyzer import INSTALL_RESEMBLYZER, has_resemblyzer
from joint.storage.model_directory import is_bundle
from joint.tasks.model import Model

log = logging.getLogger(__name__)

type Results = dict[str, dict[str, float]]

_REQUIRED_TASKS = {
    "asr": {"asr"},
    "speaker": {"speaker"},
    "diarization": {"asr", "speaker"},
    "tts": {"tts"},
    "vc": {"asr", "tts"},
}
_SPEAKER_LABEL_TASKS = ("speaker", "vc")


def needs_text(tasks: Sequence[str]) -> bool:
    """Whether scoring any of `tasks` reads the transcripts of the manifest."""
    return bool({"asr", "tts", "vc"} & set(tasks))


def evaluate_model(
    model: Model,
    utterances: Sequence[Utterance],
    tasks: Sequence[str] | None = None,
    references: Sequence[Utterance] = (),
    compare: bool = False,
    split_channels: bool | None = None,
) -> Results:
    """Return the metrics of `tasks` (default: all supported) in percent, as `docs/results.md` defines them.

    `references` are recordings of the built-in voices, for speaker similarity after conversion.
    `compare` adds the ASR baselines, each of which is another pass over `utterances`.
    The speaker and conversion tasks need a speaker on all `utterances`.
    Diarization is a default task if all `utterances` have `turns`; it passes `split_channels` to `Model.transcribe`.
    """
    supported = [task for task, required in _REQUIRED_TASKS.items() if required <= set(model.runtime.info.config.tasks)]
    if model.language.config.code != ENGLISH:  # synthesis is scored by English ASR
        supported = [task for task in supported if task not in ("tts", "vc")]
    has_turns = all("turns" in utterance.extra for utterance in utterances)
    unlabelled = next((utterance for utterance in utterances if utterance.speaker == UNKNOWN_SPEAKER), None)
    omitted = {*(() if has_turns else ("diarization",)), *(_SPEAKER_LABEL_TASKS if unlabelled else ())}
    tasks = tasks or [task for task in supported if task not in omitted] or supported
    if unsupported := [task for task in tasks if task not in supported]:
        raise JointError(f"cannot evaluate {unsupported[0]!r}: this model can be scored on {','.join(supported)}")
    if unlabelled and (task := next((task for task in tasks if task in _SPEAKER_LABEL_TASKS), None)):
        raise JointError(f"cannot evaluate {task!r}: the utterance {unlabelled.id!r} has no `speaker`")
    if compare and "asr" not in tasks:
        raise JointError("--compare adds ASR baselines, so --tasks must include asr")
    if compare and is_bundle(model.runtime.directory):
        raise JointError("--compare needs torch weights: pass the bundle's source model as --model")
    if split_channels is not None and "diarization" not in tasks:
        raise JointError("--split-channels and --no-split-channels apply only to the task diarization")
    reference_turns = read_reference_turns(utterances) if "diarization" in tasks else []
    asr_scorer, speaker_scorer = WhisperScorer(str(model.runtime.device)), None
    if {"speaker", "vc"} & set(tasks):
        if has_resemblyzer():
            speaker_scorer = SpeakerSimilarityScorer()
        else:
            log.warning("Resemblyzer's metrics are omitted; to enable them: %s", INSTALL_RESEMBLYZER)
    results: Results = {}
    if "asr" in tasks:
        results["asr"] = score_asr(model, utterances)
        if compare:
            results["asr"] |= score_baselines(model, utterances)
    if "speaker" in tasks:
        results["speaker"] = score_speakers(model, sample_evenly(utterances, MAX_UTTERANCES), speaker_scorer)
    if "diarization" in tasks:
        results["diarization"] = score_diarization(model, utterances, reference_turns, split_channels)
    if "tts" in tasks:
        results["tts"] = score_tts(model, utterances, asr_scorer)
    if "vc" in tasks:
        results["vc"] = score_conversion(model, utterances, asr_scorer, speaker_scorer, references)
        results["vc"] |= score_retrieval(model, utterances)
    rounded = {task: {name: round(value, 2) for name, value in metrics.items()} for task, metrics in results.items()}
    speakers = {utterance.speaker for utterance in utterances} - {UNKNOWN_SPEAKER}
    data: dict[str, float] = {"utterances": len(utterances), "speakers": len(speakers)}
    if "diarization" in tasks:
        data["speakers"] = len({turn.speaker for turns in reference_turns for turn in turns})
        data["der_collar_seconds"] = COLLAR_SECONDS
    return {"data": data, **rounded}


def format_results(results: Results) -> str:
    """Format the `results` of `evaluate_model` as aligned text, one metric per line."""
    width = max(8, *map(len, results))
    return "\n".join(
        f"{task:<{width}} {name:<32} {value:>6}" if task == "data" else f"{task:<{width}} {name:<32} {value:6.2f} %"
        for task, metrics in results.items()
        for name, value in metrics.items()
    )
