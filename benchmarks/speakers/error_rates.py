"""EER, and the error rates of `verify` and `identify` at their defaults, in percent, on the test manifests."""

import argparse
import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import joint
from joint.audio.channel import apply_telephone
from joint.audio.level import normalize_level
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, group_by_speaker, sample_evenly
from joint.evaluate.scorers import SpeakerSimilarityScorer
from joint.evaluate.speaker_metrics import compute_eer, score_pairs
from joint.evaluate.speakers import compute_open_set_error_rates
from joint.models.speaker.resemblyzer import has_resemblyzer
from joint.tasks.speakers.profile import SpeakerProfile, compute_profile
from joint.tasks.speakers.recognition import SpeakerRecognizer, get_thresholds

_MANIFESTS = (("test_phone",), ("test_accents",), ("test_unseen", "test_noisy"))
_DISTRACTOR_COUNT, _MIN_GROUP_SPEAKER_COUNT = 1000, 4


def report_verification(
    name: str,
    recognizer: SpeakerRecognizer,
    speakers: Sequence[str],
    probes: Sequence[SpeakerProfile],
    enrolled: Sequence[SpeakerProfile],
) -> None:
    """Print the rates over all pairs of different rows, by the calibration and by the model's cosine threshold."""
    sides = [[profile] for profile in probes], [[profile] for profile in enrolled]
    is_same = np.equal.outer(speakers, speakers)
    is_target = is_same & ~np.eye(len(speakers), dtype=bool)
    for scoring, threshold in (("default", None), ("cosine", get_thresholds(recognizer.runtime).verify)):
        margins = recognizer.match_speakers(*sides, threshold, is_verification=True).margins
        targets, impostors = margins[is_target], margins[~is_same]
        rates = f"accepted {100 * np.mean(impostors >= 0):.1f}, rejected {100 * np.mean(targets < 0):.1f}"
        print(f"{name}: verify, {scoring}: EER {100 * compute_eer(targets, impostors)[0]:.1f}, {rates}", flush=True)


def report_groups(
    name: str,
    recognizer: SpeakerRecognizer,
    speakers: Sequence[str],
    profiles: Sequence[SpeakerProfile],
    groups: Mapping[str, str],
) -> None:
    """Run `report_verification` within each group that has enough `speakers`. `groups` maps a speaker to one."""
    for group in sorted({groups.get(speaker, "") for speaker in speakers} - {""}):
        rows = [row for row, speaker in enumerate(speakers) if groups.get(speaker) == group]
        members, selected = [speakers[row] for row in rows], [profiles[row] for row in rows]
        if len(set(members)) >= _MIN_GROUP_SPEAKER_COUNT:
            report_verification(f"{name}, {group} ({len(set(members))})", recognizer, members, selected, selected)


def read_speaker_groups(path: Path, utterances: Sequence[Utterance]) -> list[dict[str, str]]:
    """Map the speakers of `utterances` to their sex, and to their accent, from Common Voice's table at `path`."""
    speakers = {utterance.wav.stem: utterance.speaker for utterance in utterances}
    with path.open(encoding="utf-8") as file:
        rows = [
            x for x in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE) if Path(x["path"]).stem in speakers
        ]
    return [{speakers[Path(row["path"]).stem]: row[column] for row in rows} for column in ("gender", "accents")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="the directory of the test manifests")
    parser.add_argument("--distractors", nargs="+", metavar="MANIFEST", help="1,000 more speakers for identify")
    parser.add_argument("--metadata", type=Path, metavar="TSV", help="Common Voice's validated.tsv, for groups")
    parser.add_argument("--limit", type=int, metavar="N", help="utterances of each test set (default: all)")
    parser.add_argument("--model", metavar="DIR")
    parser.add_argument("--threads", type=int, metavar="N")
    parser.add_argument("--resemblyzer", action=argparse.BooleanOptionalAction, default=has_resemblyzer())
    args = parser.parse_args()
    recognizer, rng = joint.load(args.model, threads=args.threads).speaker_recognizer, np.random.default_rng(0)
    runtime, baseline = recognizer.runtime, SpeakerSimilarityScorer() if args.resemblyzer else None
    # Calibration skips the speakers with one recording in a large corpus, so these are new to it.
    candidates = group_by_speaker(read_lists(args.distractors or [], need_text=False)).values()
    singletons = sample_evenly([group[0] for group in candidates if len(group) == 1], _DISTRACTOR_COUNT)
    distractors = [[compute_profile(runtime, utterance.load_audio())] for utterance in singletons]
    for names in _MANIFESTS:
        name = " + ".join(names)
        utterances = sample_evenly(read_lists([args.speech / f"{x}.jsonl" for x in names]), args.limit)
        speakers, waveforms = [x.speaker for x in utterances], [x.load_audio() for x in utterances]
        profiles = [compute_profile(runtime, samples) for samples in waveforms]
        print(f"{name}: {len(profiles)} utterances, {sum(x.is_narrowband for x in profiles)} narrowband")
        report_verification(name, recognizer, speakers, profiles, profiles)
        if baseline:
            eer = compute_eer(*score_pairs(np.stack([*map(baseline.embed, waveforms)]), speakers))[0]
            print(f"{name}: Resemblyzer: EER {100 * eer:.1f}")
        for others in [[], distractors] if distractors else [[]]:
            accepted, rejected = compute_open_set_error_rates(recognizer, profiles, speakers, others)
            rates = f"accepted {100 * accepted:.1f}, named {100 - 100 * rejected:.1f}"
            print(f"{name}: identify, {len(others)} added: {rates}")
        if name == "test_accents":
            calls = [compute_profile(runtime, normalize_level(apply_telephone(x, rng))) for x in waveforms]
            report_verification(f"{name}, one side by telephone", recognizer, speakers, calls, profiles)
            report_verification(f"{name}, both sides by telephone", recognizer, speakers, calls, calls)
            for groups in read_speaker_groups(args.metadata, utterances) if args.metadata else ():
                report_groups(name, recognizer, speakers, profiles, groups)


if __name__ == "__main__":
    main()
