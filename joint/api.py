"""The Python entry point."""

from pathlib import Path

from joint.config import DecoderName
from joint.decoding.asr_decoder import AsrDecoder
from joint.files import StrPath
from joint.runtime.factory import RuntimeName, open_runtime
from joint.runtime.graph_names import GraphName
from joint.storage.voice_store import VoiceStore
from joint.tasks.model import Model


def load(
    model: StrPath | None = None,
    *,
    device: str | None = None,
    threads: int | None = None,
    vocoder: StrPath | None = None,
    store: StrPath | None = None,
    runtime: RuntimeName | None = None,
    encoder: str | None = None,
    decoder: DecoderName | None = None,
    beam: int | None = None,
) -> Model:
    """Open `model`, a model directory or a bundle; by default the shipped model.

    A string "ORG/NAME" or "ORG/NAME@REVISION" names one on the Hugging Face hub, unless `ORG` is a local directory.
    `device` is a torch device name or "auto", and `threads` is the CPU thread count. `vocoder` is the name or
    directory of a vocoder, and `store` is the path of the voice store. `runtime` is "onnx" or "torch".
    `encoder` names a speech encoder: the shipped model has "whisper-small" (its default), "whisper-base" and
    "wav2vec2". `decoder` and `beam` (the beam size) override the defaults of an attention decoder, such as Whisper's.
    A pretrained speech encoder is downloaded on first use.
    """
    loaded_runtime = open_runtime(model, device, threads, vocoder, runtime, build_serialized_graph, encoder)
    return Model(loaded_runtime, VoiceStore(store), AsrDecoder(loaded_runtime, decoder, beam))


def build_serialized_graph(directory: Path, name: GraphName) -> bytes:
    """Export the graph `name` of a model, encoder or vocoder `directory`. Only a cache miss imports torch."""
    from joint.export.graphs import build_graph

    return build_graph(directory, name).SerializeToString()
