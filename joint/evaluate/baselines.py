"""ASR baselines: the uncompressed model, and the pretrained encoder's own CTC head."""

from collections.abc import Sequence

import torch

from joint.audio.chunking import has_speech
from joint.audio.level import Samples, normalize_level
from joint.audio.segments import Segmenter
from joint.config import ENGLISH
from joint.data.utterance import Utterance
from joint.decoding.asr_decoder import AsrDecoder
from joint.decoding.ctc import decode_greedy_text
from joint.evaluate.recognition import score_asr
from joint.models.encoders.pretrained import get_teacher_columns
from joint.runtime.torch_runtime import TorchRuntime
from joint.storage.encoders import get_native_encoder_name
from joint.tasks.model import Model


class EncoderBaseline:
    """Greedy decoding with a frozen encoder's pretrained CTC head. `columns` is empty if it has none."""

    def __init__(self, runtime: TorchRuntime) -> None:
        self._encoder, self._characters = runtime.frozen_encoder, runtime.info.characters
        config = runtime.info.config.speech
        has_head = config.frozen and not runtime.encoder_directory and self._encoder.module.ctc_head is not None
        self.columns = get_teacher_columns(config, self._characters) if has_head else []

    def transcribe(self, samples: Samples) -> str:
        """Transcribe a level-normalized waveform [samples] in one pass."""
        logits = self._encoder(torch.tensor(samples)[None]).logits
        assert logits is not None
        return decode_greedy_text(logits[0, :, self.columns].cpu().numpy(), self._characters)

    def transcribe_segments(self, samples: Samples) -> str:
        """Transcribe a waveform [samples] with the same VAD segmentation as `Model.transcribe`."""
        segmenter = Segmenter()
        segments = (normalize_level(segment.samples) for segment in segmenter.feed(samples) + segmenter.finish())
        return " ".join(filter(None, map(self.transcribe, filter(has_speech, segments))))


def score_baselines(model: Model, utterances: Sequence[Utterance]) -> dict[str, float]:
    """Return, in percent, `uncompressed_wer` if `model` runs on ONNX, and `trunk_wer` if its encoder has a CTC head."""
    results = {}
    if not isinstance(model.runtime, TorchRuntime):
        adapter = model.runtime.encoder_directory
        encoder = adapter.name if adapter else get_native_encoder_name(model.runtime.info.config.speech)
        runtime = TorchRuntime(model.runtime.directory, encoder=encoder)
        model = Model(runtime, model.store, AsrDecoder(runtime, model.asr_decoder.decoder, model.asr_decoder.beam))
        metric, value = next(iter(score_asr(model, utterances).items()))
        results[f"uncompressed_{metric}"] = value
    assert isinstance(model.runtime, TorchRuntime)
    if model.language.config.code == ENGLISH and (baseline := EncoderBaseline(model.runtime)).columns:
        results["trunk_wer"] = score_asr(model, utterances, baseline.transcribe_segments)["wer"]
    return results
