"""Teacher-forced synthesis: the aligner, the text side and the mel decoder."""

import torch
from torch import Tensor

from joint.config.joint_training import JointTrainConfig
from joint.models.head import ForwardOutput, Head, Losses
from joint.models.tts.aligner import (
    compute_binarization_loss,
    compute_viterbi_durations,
    find_frame_tokens,
    label_pauses,
)
from joint.models.tts.denoise import denoise_mel
from joint.models.tts.durations import compute_duration_loss
from joint.models.tts.pitch_predictor import compute_pitch_loss
from joint.models.tts.voice_encoder import compute_voice_vector, get_voice_dim
from joint.nn.layers import compute_l1_loss, make_length_mask
from joint.registry import register_head
from joint.text.symbols import UNKNOWN_MARK_ID
from joint.train.adversarial import MelDiscriminators, compute_gan_losses

_MEAN_VOICE_WINDOW = 20  # utterances in each speaker's running mean


@register_head("aligner", losses=dict.fromkeys(("align", "binarize")))
class AlignerHead(Head):
    """Adds the target `mel`, the `alignment` scores [batch, frames, tokens] and the `durations` in frames."""

    def forward(self, output: ForwardOutput) -> Losses:
        network, lengths = output.network, (output.frame_lengths, output["token_lengths"])
        mel = output["mel"] = network.mel(output["waveform"])
        if not output.is_transcribed:
            return {}
        scores = output["alignment"] = network.aligner(mel, lengths[0], output["tokens"], lengths[1])
        durations = output["durations"] = compute_viterbi_durations(scores, *lengths)
        losses = {"align": network.aligner.compute_loss(scores, *lengths)}
        if output.step is None or output.step >= output.config.binarize_after:
            losses["binarize"] = compute_binarization_loss(scores, durations, output.frame_mask)
        return losses


@register_head("text", losses=dict.fromkeys(("duration", "pitch")))
class TextHead(Head):
    """Adds the conditioning `voice` and `z_text` [batch, frames, dim], and tracks each speaker's mean voice.

    For an untranscribed batch it adds `z_speech` instead.
    """

    mean_voices: Tensor
    utterance_counts: Tensor

    def setup_training(self, config: JointTrainConfig, class_count: int) -> None:
        model = self.info.config
        self.register_buffer("mean_voices", torch.zeros(class_count, get_voice_dim(model)))
        self.register_buffer("utterance_counts", torch.zeros(class_count))

    def forward(self, output: ForwardOutput) -> Losses:
        network, mask, f0 = output.network, output.frame_mask, output["f0"]
        embedding = output["embedding"]
        if network.config.speaker.has_voice_head:
            embedding = network.voice_head(output.encoder_waveform, output["sample_lengths"], None)
        voice = compute_voice_vector(embedding, output["mel"], f0, mask)
        voice = output["voice"] = self._sample_voice(voice, output) if self.training else voice
        losses = {}
        if output.is_transcribed:
            durations, token_marks = output["durations"], output["marks"]
            token_mask = make_length_mask(output["token_lengths"], durations.shape[1])
            tokens = label_pauses(output["tokens"], durations, self.info.tokens)
            states, log_durations = network.encode_text(tokens, token_mask, voice, token_marks)
            losses["duration"] = compute_duration_loss(log_durations, durations, token_mask)
            z = output["z_text"] = network.embed_text(states, durations, token_mask, mask)
            frame_marks = token_marks.gather(1, find_frame_tokens(durations, mask.shape[1]))
        else:
            z = output["z_speech"] = network.embed_speech(output.features, mask)
            frame_marks = torch.full_like(mask, UNKNOWN_MARK_ID, dtype=torch.long)
        if network.config.decoder.pitch:
            losses["pitch"] = compute_pitch_loss(*network.predict_pitch(z, mask, voice, frame_marks), f0, mask)
        return losses

    def _sample_voice(self, voice: Tensor, output: ForwardOutput) -> Tensor:
        """Update the speakers' means, and substitute them in random rows: a built-in voice is such a mean."""
        speakers = output["speakers"]
        is_same = speakers[:, None] == speakers
        counts = self.utterance_counts[speakers] + is_same.tril().sum(1)
        # Each row moves its speaker's mean by `rates`, and the speaker's later rows decay that update.
        rates = 1 / counts.clamp(max=_MEAN_VOICE_WINDOW)
        weights = rates * (1 - is_same.triu(1) * rates).prod(1)
        means = self.mean_voices[speakers]
        means = means + (is_same[..., None] * (weights[:, None] * (voice - means))).sum(1)
        self.mean_voices[speakers] = means
        self.utterance_counts.index_add_(0, speakers, torch.ones_like(counts))
        return torch.where(torch.rand_like(voice[:, :1]) < output.config.mean_voice_probability, means, voice)


@register_head(
    "decoder", losses={"discriminator": None} | dict.fromkeys(("mel", "adversarial", "feature_match"), "tts")
)
class DecoderHead(Head):
    """Adds the `decoded` mel [batch, frames, bins]. With `train.denoise`, it denoises the target `mel`."""

    def setup_training(self, config: JointTrainConfig, class_count: int) -> None:
        if config.adversarial_after is not None:
            self.discriminators = MelDiscriminators(self.info.config.mel.bins)

    def forward(self, output: ForwardOutput) -> Losses:
        z, mask, config = output["z_text" if output.is_transcribed else "z_speech"], output.frame_mask, output.config
        if self.training and config.speech_probability and "z_speech" in output:
            # Detached: the mel loss would otherwise reward z_speech for carrying the speaker.
            from_speech = torch.rand_like(z[:, :1, :1]) < config.speech_probability
            z = torch.where(from_speech, output["z_speech"].detach(), z)
        coarse, output["decoded"] = output.network.decode(z, mask, output["voice"], output["f0"])
        if config.denoise and output.is_transcribed:  # other rows may be crops without a pause
            output["mel"] = denoise_mel(output["mel"], mask, config.denoise)
        decoded, target = output["decoded"], output["mel"]
        losses = {"mel": compute_l1_loss(coarse, target, mask) + compute_l1_loss(decoded, target, mask)}
        if output.step is not None and config.is_adversarial(output.step):
            losses |= compute_gan_losses(self.discriminators, torch.where(mask[..., None], decoded, target), target)
        return losses
