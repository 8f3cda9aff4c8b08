"""A small corpus synthesized by the model, for analyses and checks without recordings."""

from pathlib import Path

from joint.config import ENGLISH
from joint.data.lists import write_manifest
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.files import StrPath
from joint.runtime.voice import average_voices
from joint.tasks.model import Model

SENTENCES = (
    "The ferry leaves at dawn.",
    "She put the keys in a jar.",
    "Cold rain fell all week.",
    "My brother grows peaches.",
    "Nobody saw the red fox.",
    "We should paint the shed.",
    "His voice was very low.",
    "Bring me a sharp knife.",
    "They walked up the hill.",
    "This soup needs more salt.",
    "A good map would help.",
    "The children sang together.",
    "Your coat is by the door.",
    "Thick smoke filled the room.",
    "I usually read at night.",
    "Four boys caught a fish.",
    "The bridge is too narrow.",
    "Leave the window open.",
    "Our train was late again.",
    "He found a yellow shell.",
    "Please measure the table.",
    "That clock runs fast.",
    "Snow covered the garden.",
    "Who made all this noise?",
)


def synthetic_corpus(model: Model, directory: StrPath) -> list[Utterance]:
    """Write `SENTENCES` as WAV files and the manifest list.jsonl to `directory`, and return the utterances.

    The speakers are up to four built-in voices, and pairwise averages of them that simulate unseen speakers.
    Synthetic speech is far easier for the model than real speech.
    """
    if not model.voices or model.language.config.code != ENGLISH:
        raise JointError(
            "this model has no built-in English voice to synthesize a corpus with: give a manifest of recordings"
        )
    voices = {name: model.runtime.voices[name] for name in model.voices[:4]}
    for first, second in zip(model.voices[:4:2], model.voices[1:4:2], strict=False):
        voices[f"{first}+{second}"] = average_voices([voices[first], voices[second]])
    utterances = []
    for index, text in enumerate(SENTENCES):
        name, path = list(voices)[index % len(voices)], Path(directory).resolve() / f"{index:02}.wav"
        audio = model.speak(text, voices[name])
        audio.save(path)
        utterances.append(Utterance(f"synthetic-{index:02}", path, text, name, audio.duration))
    write_manifest(Path(directory) / "list.jsonl", utterances)
    return utterances
