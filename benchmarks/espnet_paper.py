"""The `paper` model, built from ESPnet's modules: the baseline for the speed of a training step."""

import runpy
from pathlib import Path
from typing import Any

import joint  # noqa: F401  (first: it clamps the hub's timeouts before huggingface_hub reads them)

# isort: split
import espnet2
import torch
import torch.nn.functional as F
from espnet.nets.pytorch_backend.conformer.encoder import Encoder
from espnet.nets.pytorch_backend.fastspeech.duration_predictor import DurationPredictor, DurationPredictorLoss
from espnet.nets.pytorch_backend.tacotron2.decoder import Postnet
from espnet2.spk.pooling.chn_attn_stat_pooling import ChnAttnStatPooling
from torch import Tensor, nn
from transformers import Wav2Vec2Config
from transformers.models.wav2vec2.modeling_wav2vec2 import Wav2Vec2FeatureEncoder

from joint.config import HOP_LENGTH, ConformerConfig
from joint.data.batches import Batch
from joint.models.asr.losses import compute_ctc_loss
from joint.models.speaker.losses import compute_am_softmax_loss
from joint.nn.layers import compute_l1_loss, make_length_mask
from joint.nn.mel import LogMel
from joint.storage.model_directory import ModelInfo


def load_jets_module(name: str) -> dict[str, Any]:
    """Return the globals of the JETS module `name`. Importing its package would need most of ESPnet's dependencies."""
    return runpy.run_path(str(Path(espnet2.__file__).parent / "gan_tts/jets" / f"{name}.py"))


def _build_conformer(config: ConformerConfig, input_dim: int, input_layer: str | None) -> Any:
    return Encoder(
        input_dim,
        config.dim,
        config.heads,
        config.ffn,
        config.blocks,
        *[config.dropout] * 3,
        input_layer=input_layer,
        macaron_style=True,
        pos_enc_layer_type="rel_pos",
        selfattention_layer_type="rel_selfattn",
        use_cnn_module=True,
        cnn_module_kernel=config.kernel,
    )


class EspnetPaper(nn.Module):
    """The network of `info` with `speaker_count` classes. Only the mel and the simple losses come from `joint`.

    The feature extractor comes from transformers, because ESPnet also imports it from other libraries.
    """

    def __init__(self, info: ModelInfo, speaker_count: int) -> None:
        super().__init__()
        config, bins = info.config, info.config.mel.bins
        width, dim, speaker = config.speech.width, config.shared.dim, config.speaker.encoder
        self.mel, self.convs = LogMel(config.mel), Wav2Vec2FeatureEncoder(Wav2Vec2Config())
        self.text = _build_conformer(config.text, len(info.tokens), "embed")
        self.speech_input, self.text_output = nn.Linear(width, dim), nn.Linear(config.text.dim, dim)
        self.shared, self.ctc = _build_conformer(config.shared, dim, None), nn.Linear(dim, len(info.characters))
        self.subsample = nn.Conv1d(width, speaker.dim, 5, 2, 2)
        self.speaker = _build_conformer(speaker, speaker.dim, None)
        self.pooling = ChnAttnStatPooling(speaker.dim * speaker.blocks)
        self.embedding = nn.Linear(2 * speaker.dim * speaker.blocks, config.speaker.dim)
        self.centroids = nn.Parameter(torch.randn(speaker_count, config.speaker.dim))
        self.aligner = load_jets_module("alignments")["AlignmentModule"](dim, bins)
        self.viterbi = load_jets_module("alignments")["viterbi_decode"]
        self.forward_sum = load_jets_module("loss")["ForwardSumLoss"]()
        self.upsample = load_jets_module("length_regulator")["GaussianUpsampling"]()
        self.durations = DurationPredictor(dim, 2, config.decoder.duration_channels)
        self.duration_loss = DurationPredictorLoss()
        self.voice = nn.Linear(config.speaker.dim, dim)
        self.decoder = _build_conformer(config.decoder.encoder, dim, "linear")
        self.output = nn.Linear(config.decoder.encoder.dim, bins)
        self.postnet = Postnet(bins, bins, 5, config.decoder.postnet_channels)

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Return the unweighted losses of `batch`. `step` is unused."""
        max_lengths = {"waveform": batch["sample_lengths"].max(), "tokens": batch["token_lengths"].max()}
        batch = batch | {name: batch[name][:, :length] for name, length in max_lengths.items()}  # as ESPnet pads
        frame_lengths, token_lengths = batch["sample_lengths"] // HOP_LENGTH, batch["token_lengths"]
        mel = self.mel(batch["waveform"])
        mask = make_length_mask(frame_lengths, mel.shape[1])
        token_mask = make_length_mask(token_lengths, batch["tokens"].shape[1])
        features = self.convs(F.pad(batch["waveform"], (40, 40)))
        z_speech = self.shared(self.speech_input(features.mT), mask[:, None])[0]
        x, outputs = self.speaker.embed(self.subsample(features).mT), []
        for block in self.speaker.encoders:
            x = block(x, mask[:, None, ::2])[0]
            outputs.append(x[0])
        embedding = F.normalize(self.embedding(self.pooling(torch.cat(outputs, 2).mT)).float())
        states = self.text_output(self.text(batch["tokens"], token_mask[:, None])[0])
        with torch.autocast(mel.device.type, enabled=False):  # its Viterbi goes through NumPy, which has no bf16
            scores = self.aligner(states.detach().float(), mel, token_lengths, frame_lengths, ~token_mask)
            durations, binarization = self.viterbi(scores, token_lengths, frame_lengths)
        z_text = self.shared(self.upsample(states, durations, mask, token_mask), mask[:, None])[0]
        coarse = self.output(self.decoder(z_text + self.voice(embedding.detach())[:, None], mask[:, None])[0])
        refined = coarse + self.postnet(coarse.mT).mT
        return {
            "ctc": compute_ctc_loss(self.ctc(z_speech), frame_lengths, batch["characters"], batch["character_lengths"]),
            "speaker": compute_am_softmax_loss(embedding, self.centroids, batch["speakers"], 0.4, 30),
            "match": compute_l1_loss(z_speech, z_text, mask),
            "mel": compute_l1_loss(coarse, mel, mask) + compute_l1_loss(refined, mel, mask),
            "align": self.forward_sum(scores, token_lengths, frame_lengths) + binarization,
            "duration": self.duration_loss(self.durations(states.detach())[token_mask], durations[token_mask]),
        }
