"""Model metadata, and encoder and vocoder selection, shared by the torch and ONNX runtimes."""

from pathlib import Path

from joint.audio.noise_excitation import generate_noise_excitation
from joint.audio.waveform import Resampler
from joint.config import SAMPLE_RATE, ModelConfig, find_first_difference
from joint.errors import JointError
from joint.files import StrPath
from joint.runtime.graph_names import GraphName
from joint.runtime.griffin_lim import griffin_lim
from joint.runtime.protocol import BoolArray, FloatArray, Runtime
from joint.runtime.voice import Voice
from joint.storage.encoders import find_encoder_directory
from joint.storage.model_directory import (
    list_vocoder_directories,
    read_model_info,
    read_tables,
    read_vocoder_info,
)

GRIFFIN_LIM = "griffin-lim"


def list_graph_names(config: ModelConfig, uses_adapter: bool = False) -> list[GraphName]:
    """Return the graphs that the tasks in `config` need, without those of a vocoder or encoder directory."""
    attention_graphs = [GraphName.COMPUTE_CROSS_ATTENTION_CACHE, GraphName.DECODE_STEP] if config.attention else []
    text_graphs = [GraphName.ENCODE_TEXT, GraphName.EMBED_TEXT, GraphName.SCORE_ALIGNMENT]
    voice_graphs = [GraphName.EMBED_VOICE] * config.speaker.has_voice_head + [GraphName.COMPUTE_VOICE_VECTOR]
    task_graphs = {
        "asr": [GraphName.ENCODE_SHARED] if uses_adapter else [GraphName.ENCODE_SPEECH, *attention_graphs],
        "speaker": [GraphName.EMBED_SPEAKER],
        "tts": [*voice_graphs, *text_graphs, GraphName.PREDICT_PITCH, GraphName.DECODE_MEL],
    }
    encoder_graphs = [GraphName.EXTRACT_FEATURES] if config.reads_own_encoder(uses_adapter) else []
    return [GraphName.COMPUTE_MEL, *encoder_graphs, *(name for task in config.tasks for name in task_graphs[task])]


class BaseRuntime(Runtime):
    """The model in `directory`, with `vocoder`: a name, a directory, or `None` for the model's default.

    `encoder` is the name of one of the model's speech encoders, or `None` for its default.
    """

    def __init__(self, directory: Path, vocoder: StrPath | None, encoder: str | None) -> None:
        self.directory, self.info = directory, read_model_info(directory)
        self.encoder_directory = find_encoder_directory(directory, self.info, encoder)
        voices, self.speakers = read_tables(directory, self.info)
        self.voices = {name: Voice.from_vector(row, self.info.config.speaker.dim) for name, row in voices.items()}
        self.vocoder_directory = self._find_vocoder(vocoder)

    @property
    def vocoder_sample_rate(self) -> int:
        """See `Runtime.vocoder_sample_rate`."""
        return self.vocoder_config.sample_rate if self.vocoder_directory else SAMPLE_RATE

    def run_vocoder(
        self, mel: FloatArray, contour: FloatArray, voiced: BoolArray, sample_rate: int = SAMPLE_RATE
    ) -> FloatArray:
        """See `Runtime.run_vocoder`. Without a trained vocoder, this runs Griffin-Lim."""
        if self.vocoder_directory is None:
            return Resampler(SAMPLE_RATE, sample_rate)(griffin_lim(mel, self.info.config.mel), last=True)
        noise = generate_noise_excitation(len(mel) * self.vocoder_config.hop_length)
        samples = self.run_graph(GraphName.VOCODE, mel, contour, voiced, noise)[0]
        return Resampler(self.vocoder_sample_rate, sample_rate)(samples, last=True)

    def _find_vocoder(self, choice: StrPath | None) -> Path | None:
        """Return the directory of the vocoder `choice` or of the default one, or `None` for Griffin-Lim."""
        included = list_vocoder_directories(self.directory)
        default = self.info.vocoder if self.info.vocoder in included else next(iter(included), GRIFFIN_LIM)
        name = str(choice or default)
        if name == GRIFFIN_LIM:
            return None
        path = included.get(name, Path(name))
        if not path.is_dir():
            raise JointError(f"no vocoder {name!r}: pass a directory, or one of {', '.join([*included, GRIFFIN_LIM])}")
        config = self.vocoder_config = read_vocoder_info(path).config
        if difference := find_first_difference(config.mel, self.info.config.mel):
            raise JointError("{}: the vocoder has mel.{} {}, but the model has {}".format(path, *difference))
        if config.source_filter and not self.info.config.decoder.pitch:
            raise JointError(f"{path}: this vocoder needs F0, and the model has no pitch predictor")
        return path
