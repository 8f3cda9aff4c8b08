"""Step 1, in the project's environment: assign sentences to the teacher's voices and write `plan.jsonl`."""

import argparse
import csv
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from pathlib import Path

from egs.base.teacher.lexicon import PronunciationError, TeacherLexicon
from joint.errors import JointError
from joint.files import read_lines, write_text
from joint.text.normalize import normalize
from joint.text.phonemes import pronounce
from joint.text.symbols import Word

MAX_PHONEME_COUNT = 400  # Kokoro accepts 510 symbols, and speeds up near that limit
PADDING_SECONDS = 0.9  # the silence that Kokoro puts around an utterance


@dataclass(frozen=True)
class Voice:
    name: str
    minutes: float
    phonemes_per_second: float  # measured; estimates an utterance's duration before synthesis

    @property
    def british(self) -> bool:
        return self.name.startswith("b")


VOICES = (
    Voice("af_heart", 180, 19.8),
    Voice("af_bella", 40, 18.3),
    Voice("am_michael", 40, 16.6),
    Voice("am_fenrir", 40, 20.4),
    Voice("bf_emma", 40, 18.4),
    Voice("bm_george", 40, 16.7),
)


@dataclass(frozen=True)
class Sentence:
    text: str  # normalised
    original_text: str
    phonemes: str


@dataclass(frozen=True)
class Utterance(Sentence):
    id: str
    speaker: str
    estimated_duration: float


def read_sentences(paths: Iterable[Path]) -> list[str]:
    """Read manifests (`.jsonl`), Common Voice tables (`.tsv`) and text files with one sentence a line."""
    sentences: list[str] = []
    for path in paths:
        lines = [line.rstrip("\n") for line in read_lines(path) if line.strip()]
        try:
            if path.suffix == ".jsonl":
                sentences += [json.loads(line)["text"] for line in lines]
            elif path.suffix == ".tsv":
                rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE, restval="")
                sentences += [row["sentence"] for row in rows]
            else:
                sentences += [line for line in lines if not line.startswith("#")]
        except KeyError as error:
            raise JointError(f"{path}: a row lacks the field {error}") from None
        except json.JSONDecodeError as error:
            raise JointError(f"{path}: invalid JSON Lines: {error.msg}") from None
    return sentences


def get_exclusion_keys(text: str) -> set[str]:
    """The letters of the normalised `text` and of each sentence in it, ignoring case and punctuation."""
    normalized = normalize(text).lower()
    parts = (normalized, *re.split("[.?!]", normalized))
    return {re.sub("[^a-z]", "", part) for part in parts} - {""}


def pronounce_text(text: str) -> tuple[str, list[Word]]:
    """Return the normalised `text` with final punctuation, and its words with that text's punctuation."""
    normalized = normalize(text).rstrip(",")
    normalized += "" if normalized.endswith((".", "?", "!")) else "."
    words = pronounce(normalized)
    if not words or normalize(normalized) != normalized:  # training normalises the manifest's text again
        raise PronunciationError("unstable_normalization", text)
    # `pronounce` inserts commas into long clauses; the teacher chooses its own phrase breaks.
    marks = [token[-1] if token[-1] in ",.?!" else "" for token in normalized.split()]
    return normalized, [replace(word, mark=mark) for word, mark in zip(words, marks, strict=True)]


def select_sentences(
    texts: Iterable[str], lexicon: TeacherLexicon, exclusion_keys: set[str]
) -> tuple[list[Sentence], Counter[str]]:
    """Return the usable sentences without duplicates, and the count of each outcome."""
    sentences: dict[str, Sentence] = {}
    counts: Counter[str] = Counter()
    for text in sorted(set(texts)):
        if get_exclusion_keys(text) & exclusion_keys:
            counts["excluded"] += 1
            continue
        try:
            normalized, words = pronounce_text(text)
            phonemes = lexicon.phonemize_words(words)
        except PronunciationError as error:
            counts[error.reason] += 1
            continue
        if len(phonemes) > MAX_PHONEME_COUNT:
            counts["too_long"] += 1
        else:
            counts["duplicate" if normalized in sentences else "kept"] += 1
            sentences.setdefault(normalized, Sentence(normalized, text, phonemes))
    return list(sentences.values()), counts


def create_utterances(sentences: Iterable[Sentence], voice: Voice, offset: float) -> list[Utterance]:
    """Order `sentences` by a hash in [0, 1), starting at `offset`, so additions keep the others' order."""

    def get_sort_key(sentence: Sentence) -> float:
        return (int(compute_digest(sentence.text), 16) / 16**12 - offset) % 1

    return [
        Utterance(
            **asdict(sentence),
            id=f"{voice.name}_{compute_digest(sentence.text + sentence.phonemes)}",
            speaker=voice.name,
            estimated_duration=round(PADDING_SECONDS + len(sentence.phonemes) / voice.phonemes_per_second, 2),
        )
        for sentence in sorted(sentences, key=get_sort_key)
    ]


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def build_plan(
    voices: Sequence[Voice], prompts: Mapping[bool, Sequence[Sentence]], corpus: Mapping[bool, Sequence[Sentence]]
) -> list[Utterance]:
    """Give each voice `prompts`, then `corpus` sentences up to its minutes. Both are keyed by `british`.

    Every prefix of the result has the voices, and the two kinds of text, in the proportions of the whole.
    """
    schedule: dict[str, tuple[float, Utterance]] = {}
    offset = 0.0  # voices start at different sentences, to cover more text
    for voice in voices:
        remaining_seconds = voice.minutes * 60
        for sentences in (prompts[voice.british], corpus[voice.british]):
            selected = []
            for utterance in create_utterances(sentences, voice, offset):
                if remaining_seconds > 0 and utterance.id not in schedule:
                    selected.append(utterance)
                    remaining_seconds -= utterance.estimated_duration
            end_times = list(accumulate(utterance.estimated_duration for utterance in selected))
            for utterance, end_time in zip(selected, end_times, strict=True):
                schedule[utterance.id] = (end_time / end_times[-1], utterance)
        offset += voice.minutes / sum(other.minutes for other in voices)
    return [utterance for _, utterance in sorted(schedule.values(), key=lambda item: item[0])]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=Path, nargs="+", required=True, help=".jsonl, .tsv or text files")
    parser.add_argument("--exclude", type=Path, nargs="+", required=True, help="test manifests")
    parser.add_argument(
        "--prompts", type=Path, default=Path(__file__).with_name("prompts.txt"), help="text for every voice"
    )
    parser.add_argument("--misaki-wheel", type=Path, required=True)
    parser.add_argument("--output-directory", type=Path, required=True)
    options = parser.parse_args(arguments)

    exclusion_keys = {key for text in read_sentences(options.exclude) for key in get_exclusion_keys(text)}
    texts = {"prompts": read_sentences([options.prompts]), "corpus": read_sentences(options.sentences)}
    sentences: dict[str, dict[bool, list[Sentence]]] = {source: {} for source in texts}
    report: dict[str, Mapping[str, float]] = {}
    for british in (False, True):
        lexicon = TeacherLexicon.from_wheel(options.misaki_wheel, british)
        for source in texts:
            sentences[source][british], counts = select_sentences(texts[source], lexicon, exclusion_keys)
            report[f"{source}_{'british' if british else 'american'}"] = counts
    plan = build_plan(VOICES, sentences["prompts"], sentences["corpus"])
    report["estimated_minutes"] = {
        voice.name: round(sum(row.estimated_duration for row in plan if row.speaker == voice.name) / 60, 1)
        for voice in VOICES
    }
    rows = (json.dumps(asdict(utterance), ensure_ascii=False) for utterance in plan)
    write_text(options.output_directory / "plan.jsonl", rows)
    write_text(options.output_directory / "plan_report.json", [json.dumps(report, indent=2)])
    print(json.dumps(report))


if __name__ == "__main__":
    try:
        main()
    except JointError as error:
        raise SystemExit(str(error)) from None
