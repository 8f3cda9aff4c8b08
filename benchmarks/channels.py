"""The channel decision of `--speakers`, and crosstalk muting, on stereo conversations simulated from a manifest."""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.signal import fftconvolve
from simulation import simulate_conversation

from joint.audio.level import SPEECH_RMS, Samples, compute_block_power
from joint.config import SAMPLE_RATE
from joint.data.lists import read_lists
from joint.data.utterance import group_by_speaker
from joint.tasks.diarization.crosstalk import ChannelAnalysis, ChannelMeter

RNG = np.random.default_rng(0)
_SECONDS, _OVERLAP_SECONDS = 30, 1.0


def simulate_path(samples: Samples, gain_db: float, delay_seconds: float = 0.0, rt60_seconds: float = 0.0) -> Samples:
    """Return `samples` after a gain, a delay and, with `rt60_seconds`, a reverberation as loud as the direct sound."""
    time = np.arange(1, rt60_seconds * SAMPLE_RATE) / SAMPLE_RATE
    tail = RNG.standard_normal(len(time)) * 10 ** (-3 * time / (rt60_seconds or 1))
    response = np.concatenate([np.zeros(round(delay_seconds * SAMPLE_RATE)), [1], tail / (np.linalg.norm(tail) or 1)])
    response *= 10 ** (gain_db / 20) / np.linalg.norm(response)
    return fftconvolve(samples, response.astype(np.float32))[: len(samples)]


def simulate_music(sample_count: int) -> Samples:
    """Return random harmonic notes of 0.25 s, at about the level of speech."""
    time = np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
    pitches_hz = 110 * 2 ** (RNG.integers(24, size=sample_count // len(time) + 1) / 12)
    notes = sum(np.sin(2 * np.pi * k * np.outer(pitches_hz, time)) / k for k in range(1, 7)) * np.exp(-6 * time)
    return (SPEECH_RMS * notes).ravel()[:sample_count].astype(np.float32)


def _leak(*path: float) -> Callable[[Samples, Samples], tuple[Samples, Samples]]:
    return lambda a, b: (a + simulate_path(b, *path), b + simulate_path(a, *path))


def _leak_intermittently(samples: Samples) -> Samples:
    """Return 30% of the blocks of 2 s in `samples` at -18 dB, and silence elsewhere."""
    is_leaking = np.repeat(RNG.random(len(samples) // (2 * SAMPLE_RATE) + 1) < 0.3, 2 * SAMPLE_RATE)
    return simulate_path(samples, -18) * is_leaking[: len(samples)]


def _record_with_pair(gain_db: float) -> Callable[[Samples, Samples], tuple[Samples, Samples]]:
    return lambda a, b: (
        simulate_path(a, 0, 0, 0.4) + simulate_path(b, gain_db, 0.001, 0.4),
        simulate_path(b, 0, 0, 0.4) + simulate_path(a, gain_db, 0.001, 0.4),
    )


# Each maps the two speakers' signals to the two channels.
SCENARIOS: dict[str, Callable[[Samples, Samples], tuple[Samples, Samples]]] = {
    "separate lines": lambda a, b: (a, b),
    "one line 20 dB lower": lambda a, b: (a, b / np.float32(10)),
    "crosstalk at -20 dB": _leak(-20),
    "crosstalk at -15 dB in a room": _leak(-15, 0.005, 0.4),
    "intermittent crosstalk": lambda a, b: (a + _leak_intermittently(b), b + _leak_intermittently(a)),
    "echo at -15 dB after 0.3 s": _leak(-15, 0.3),
    "microphone pair, 3 dB": _record_with_pair(-3),
    "microphone pair, 8 dB": _record_with_pair(-8),
    "duplicated mono": lambda a, b: (a + b, a + b),
    "one silent channel": lambda a, b: (a + b, 0 * a),
    "voices over stereo music": lambda a, b: (a + b + simulate_music(len(a)), a + b + simulate_music(len(a))),
    "stereo music": lambda a, b: (simulate_music(len(a)), simulate_music(len(a))),
}


def main() -> None:
    """Print per scenario how often the channels are split, and how speech frames are assigned when they are."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, metavar="MANIFEST")
    parser.add_argument("--limit", type=int, default=8, metavar="N", help="conversations (default: 8)")
    args = parser.parse_args()
    speakers, conversations = group_by_speaker(read_lists([args.data])), []
    for _ in range(args.limit):
        samples, turns = simulate_conversation(speakers, 2, _SECONDS, RNG)
        parties = np.zeros((2, len(samples)), np.float32)
        starts = [round(turn.start * SAMPLE_RATE) for turn in turns]
        for index, (start, end) in enumerate(zip(starts, [*starts[1:], len(samples)], strict=True)):
            parties[index % 2, start:end] = samples[start:end]
        conversations.append((parties[0], np.roll(parties[1], -round(_OVERLAP_SECONDS * SAMPLE_RATE))))
    for name, mix_channels in SCENARIOS.items():
        split_count, is_own_muted, is_other_kept = 0, [], []
        for conversation in conversations:
            meters = [ChannelMeter(), ChannelMeter()]
            for meter, samples in zip(meters, mix_channels(*conversation), strict=True):
                meter.feed(samples + SPEECH_RMS / 1000 * RNG.standard_normal(len(samples), np.float32))
            analysis = ChannelAnalysis(meters)
            if not analysis.has_separate_speakers():
                continue
            split_count += 1
            is_active = [(power := compute_block_power(party)) > power.max() / 300 for party in conversation]
            for channel in (0, 1):
                is_muted = analysis.find_crosstalk(channel)
                own, other = (is_active[index][: len(is_muted)] for index in (channel, 1 - channel))
                is_own_muted += is_muted[own].tolist()
                is_other_kept += (~is_muted[other & ~own]).tolist()
        print(f"{name}: split {split_count} of {args.limit}", end="")
        if split_count:
            print(
                f"; own speech muted {np.mean(is_own_muted):.1%}; other speech kept {np.mean(is_other_kept):.1%}",
                end="",
            )
        print()


if __name__ == "__main__":
    main()
