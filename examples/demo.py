"""Synthesize a conversation, transcribe it with speakers and subtitles, and convert a turn to the other voice."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import joint
from joint.tasks.subtitles import to_srt

SPEAKERS = ("Ada", "Ben")
TURNS = (
    "Good morning. Did the order of 25 roses arrive at the shop on Friday?",
    "Yes, it came early, and I have already put the flowers in the window.",
    "That is good news. Please call the customer before you close this evening.",
    "Of course. I will also send her the invoice, so that she can pay next week.",
)
ENROLLMENT_TEXT = "The weather was warm that morning, so we walked along the river to the old stone bridge."
OUTPUT_DIRECTORY = Path("demo")


def synthesize_conversation(model: joint.Model, voices: list[str]) -> tuple[joint.Audio, Sequence[joint.Audio]]:
    """Return `TURNS`, spoken by `voices` in rotation: as one recording with pauses, and one by one."""
    turns = [model.speak(text, voice=voices[index % len(voices)]) for index, text in enumerate(TURNS)]
    pause = np.zeros(model.sample_rate // 2, np.float32)
    samples = np.concatenate([part for turn in turns for part in (turn.samples, pause)])
    return joint.Audio(samples, model.sample_rate), turns


def main() -> None:
    """Run the demo, and write its audio and subtitles to `OUTPUT_DIRECTORY`."""
    with tempfile.TemporaryDirectory() as directory:  # keeps the default voice store unchanged
        model = joint.load(store=Path(directory) / "voices.db")
        voices = model.voices[: len(SPEAKERS)]
        for name, voice in zip(SPEAKERS, voices, strict=True):
            model.enroll(name, model.speak(ENROLLMENT_TEXT, voice=voice))

        conversation, turns = synthesize_conversation(model, voices)
        conversation.save(audio_path := OUTPUT_DIRECTORY / "conversation.wav")
        print(f"{audio_path}: {' and '.join(SPEAKERS)}, in the synthetic voices {' and '.join(voices)}", flush=True)
        subtitles = to_srt(model.transcribe(conversation, speakers=True).words)
        (subtitle_path := audio_path.with_suffix(".srt")).write_text(subtitles, encoding="utf-8")
        print(f"{subtitle_path}: its transcript, with the recognized speakers\n\n{subtitles}")

        converted = model.convert(turns[0], voice=voices[1])
        converted.save(converted_path := OUTPUT_DIRECTORY / "converted.wav")
        print(f"{converted_path}: {SPEAKERS[0]}'s first turn, converted to {SPEAKERS[1]}'s voice")
        print(f"  transcribed: {model.transcribe(converted).text}")
        print(f"  identified:  {model.identify(converted).name}")


if __name__ == "__main__":
    try:
        main()
    except joint.JointError as error:
        sys.exit(f"demo: {error}")
