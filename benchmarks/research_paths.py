"""Time of caching, training, scoring, analysis and recipes on manifests of 1 s to 10 min of speech."""

import argparse
import contextlib
import io
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from paths import DURATIONS_SECONDS, print_timings, time_call

from analysis.cli import main as run_analysis
from egs.driver.stages import main as run_recipe
from joint.audio.waveform import Audio
from joint.cli.main import main as run_joint
from joint.config import SAMPLE_RATE
from joint.data.lists import read_lists, write_manifest
from joint.data.utterance import Utterance

_ENTRY_POINTS: dict[str, Callable[[Sequence[str]], int]] = {
    "joint": run_joint,
    "analysis": run_analysis,
    "egs.driver": run_recipe,
}
_UTTERANCE_SECONDS, _SPEAKER_COUNT = 2, 10  # the recipe holds out eight speakers


def _write_corpus(sources: Sequence[Utterance], seconds: int, directory: Path) -> Path:
    """Write `seconds` of equally long utterances as the AN4 recipe's manifests, and return the training one."""
    utterances, duration = [], min(seconds, _UTTERANCE_SECONDS)
    for index, source in enumerate(islice(cycle(sources), seconds // duration)):
        wav, text = directory / f"{index}.flac", " ".join(source.text.split()[: 2 * duration])
        Audio(source.load_audio()[SAMPLE_RATE // 2 :][: duration * SAMPLE_RATE], SAMPLE_RATE).save(wav)
        utterances.append(Utterance(f"u{index}", wav, text, f"s{index % _SPEAKER_COUNT}", duration))
    write_manifest(directory / "an4_test.jsonl", [replace(utterances[0], id="test")])
    write_manifest(directory / "an4_train.jsonl", utterances)
    return directory / "an4_train.jsonl"


def _list_commands(manifest: Path, seconds: int) -> dict[str, str]:
    """Return the commands that accept a `manifest` of `seconds`. `{output}` stands for an empty directory."""
    recipe = f"egs.driver an4 --corpus {manifest.parent} --workdir {{output}} --ngpu 0 --nj 1"
    one_epoch = "--out {output} --set train.epochs=1 --set data.cache={output} --set data.crop_seconds=0.5"
    commands = {
        "vocoder, one epoch": f"joint train --config source_filter --train {manifest} --valid {manifest} {one_epoch}",
        "evaluate asr,speaker": f"joint evaluate --data {manifest} --tasks asr,speaker --encoder wav2vec2",
    }
    if seconds >= 2 * _UTTERANCE_SECONDS:
        commands["gradients"] = f"analysis gradients --data {manifest} --out {{output}}"
    if seconds >= _UTTERANCE_SECONDS * _SPEAKER_COUNT:
        commands["recipe, stages 1 to 3"] = f"{recipe} --config base --stop_stage 3"
        commands["stages 1 to 4, caching audio"] = f"{recipe} --config tiny --stop_stage 4"
        commands["stages 1 to 4, caching audio and encoder features"] = f"{recipe} --config base --stop_stage 4"
    return commands


def _run_in_process(program: str, *arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as log:
        assert _ENTRY_POINTS[program](arguments) == 0, log.getvalue()


def _run_subprocess(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", help="with some utterances of three seconds or more")
    sources = [u for u in read_lists([parser.parse_args().manifest]) if u.duration >= _UTTERANCE_SECONDS + 1]
    timings: dict[str, dict[int, str]] = {}
    with TemporaryDirectory() as root:
        directories = (Path(root, str(index)) for index in count())
        for seconds in DURATIONS_SECONDS:
            for name, command in _list_commands(_write_corpus(sources, seconds, next(directories)), seconds).items():
                runners = [_run_in_process] * (1 + (name not in timings)) + [_run_subprocess]  # one warm-up call
                times = [time_call(partial(run, *command.format(output=next(directories)).split())) for run in runners]
                timings.setdefault(name, {})[seconds] = f"{times[-2]:.2f} / {times[-1]:.1f}"
    print_timings(timings)


if __name__ == "__main__":
    main()
