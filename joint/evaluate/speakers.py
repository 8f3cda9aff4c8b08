"""Speaker recognition metrics of a model on a manifest."""

import re
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from joint.data.utterance import Utterance
from joint.evaluate.scorers import SpeakerSimilarityScorer
from joint.evaluate.speaker_metrics import build_open_set_trials, compute_eer, has_verification_pairs, score_pairs
from joint.runtime.protocol import FloatArray, IntArray, Runtime
from joint.tasks.model import Model
from joint.tasks.speakers.profile import SpeakerProfile, compute_profile
from joint.tasks.speakers.recognition import SpeakerRecognizer
from joint.tasks.speakers.scoring import Side

MAX_UTTERANCES = 5000  # all pairs are scored
_CHAPTER_ID = re.compile(r"(?<![^-])\d+-\d+(?=-\d+$)")  # LibriSpeech ids are speaker-chapter-utterance


def score_speakers(
    model: Model, utterances: Sequence[Utterance], baseline: SpeakerSimilarityScorer | None
) -> dict[str, float]:
    """Return closed-set accuracy, EERs (also of `baseline`) and open-set error rates in percent, where defined."""
    runtime, speakers = model.runtime, [utterance.speaker for utterance in utterances]
    profiles, baseline_rows = [], []
    for utterance in tqdm(utterances, "speaker", unit="file", disable=None):
        samples = utterance.load_audio()
        profiles.append(compute_profile(runtime, samples))
        if baseline:
            baseline_rows.append(baseline.embed(samples))
    embeddings, results = np.stack([profile.embedding for profile in profiles]), {}
    if is_correct := check_closed_set_predictions(runtime, embeddings, speakers):
        results["accuracy"] = 100 * float(np.mean(is_correct))
    if has_verification_pairs(speakers):
        results |= _compute_eers(embeddings, utterances, "")
        if baseline:
            results |= _compute_eers(np.stack(baseline_rows), utterances, "resemblyzer_")
        if runtime.info.thresholds or model.speaker_recognizer.calibration:
            accepted, rejected = compute_open_set_error_rates(model.speaker_recognizer, profiles, speakers)
            results |= {"strangers_accepted": 100 * accepted, "enrolled_rejected": 100 * rejected}
    return results


def compute_open_set_error_rates(
    recognizer: SpeakerRecognizer,
    profiles: Sequence[SpeakerProfile],
    speakers: Sequence[str],
    distractors: Sequence[Side] = (),
) -> tuple[float, float]:
    """Return the error rates of `OpenSetTrials` for `identify` at its default, with `distractors` also enrolled."""

    def compute_margins(enrollment_rows: list[IntArray]) -> np.ndarray:
        enrolled = [[profiles[row] for row in rows] for rows in enrollment_rows]
        return recognizer.match_speakers([[profile] for profile in profiles], [*enrolled, *distractors]).margins

    embeddings = np.stack([profile.embedding for profile in profiles])
    return build_open_set_trials(embeddings, speakers, compute_margins).compute_error_rates(0.0)


def check_closed_set_predictions(runtime: Runtime, embeddings: FloatArray, speakers: Sequence[str]) -> list[bool]:
    """For each row of `embeddings` whose speaker was in training, return whether its nearest centroid is correct."""
    if not runtime.speakers:
        return []
    names, centroids = zip(*runtime.speakers.items(), strict=True)
    nearest = (embeddings @ np.stack(centroids).T / np.linalg.norm(centroids, axis=1)).argmax(1)
    return [names[index] == name for index, name in zip(nearest, speakers, strict=True) if name in runtime.speakers]


def _compute_eers(embeddings: FloatArray, utterances: Sequence[Utterance], prefix: str) -> dict[str, float]:
    speakers = [utterance.speaker for utterance in utterances]
    results = {f"{prefix}eer": 100 * compute_eer(*score_pairs(embeddings, speakers))[0]}
    chapters = [match[0] if (match := _CHAPTER_ID.search(u.id)) else f"row {row}" for row, u in enumerate(utterances)]
    target_scores, impostor_scores = score_pairs(embeddings, speakers, chapters)
    if len(set(chapters)) < len(chapters) and len(target_scores) and len(impostor_scores):
        results[f"{prefix}eer_across_chapters"] = 100 * compute_eer(target_scores, impostor_scores)[0]
    return results
