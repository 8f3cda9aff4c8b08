"""The path from tokens to a mel, which training, inference and vocoder training share."""

import torch
from torch import Tensor, nn

from joint.config import ModelConfig
from joint.models.encoders.shared_encoder import SharedEncoder
from joint.models.encoders.text_encoder import TextEncoder
from joint.models.tts.aligner import Aligner
from joint.models.tts.durations import DurationPredictor, upsample_gaussian
from joint.models.tts.mel_decoder import MelDecoder
from joint.models.tts.pitch_predictor import PitchPredictor
from joint.models.tts.punctuation import PunctuationEmbeddings
from joint.models.tts.voice_encoder import VoiceEncoder

_VOICE_CHANNELS = 128


class Synthesizer(nn.Module):
    """The TTS modules of `JointNetwork`. A `voice` is [batch, voice dim], and a mask is false in padding.

    `mark_ids` come from `words_to_mark_ids`, and have the mask's shape. The duration and pitch predictors pass no
    gradient to the encoders.
    """

    config: ModelConfig
    shared: SharedEncoder

    def build_tts_modules(self, token_count: int) -> None:
        """Create the modules, for a table of `token_count` input tokens."""
        config = self.config
        dim, bins, decoder = config.shared.dim, config.mel.bins, config.decoder
        self.text = TextEncoder(config.text, token_count, dim)
        self.aligner = Aligner(config.aligner, bins, token_count)
        self.voice = VoiceEncoder(config, _VOICE_CHANNELS)
        self.durations = DurationPredictor(dim, _VOICE_CHANNELS, decoder.duration_channels)
        self.decoder = MelDecoder(decoder, config.mel, dim, _VOICE_CHANNELS)
        if decoder.pitch:
            self.pitch = PitchPredictor(decoder.pitch, dim, _VOICE_CHANNELS)
        if decoder.punctuation:
            self.punctuation = PunctuationEmbeddings(dim)

    def encode_text(self, tokens: Tensor, token_mask: Tensor, voice: Tensor, mark_ids: Tensor) -> tuple[Tensor, Tensor]:
        """`tokens` [batch, tokens] -> states [batch, tokens, dim] and log durations in frames."""
        states = self.text(tokens, token_mask)
        x = states.detach()
        x = x + self.punctuation.duration(mark_ids) if self.config.decoder.punctuation else x
        return states, self.durations(x, token_mask, self.voice(voice).detach())

    def embed_text(self, states: Tensor, durations: Tensor, token_mask: Tensor, frame_mask: Tensor) -> Tensor:
        """`states` [batch, tokens, dim] and `durations` in frames -> z_text [batch, frames, dim]."""
        spread = self.config.decoder.spread
        frames = upsample_gaussian(states, durations, token_mask, frame_mask.shape[1], spread)
        return self.shared(frames, frame_mask, "text")

    def predict_pitch(self, z: Tensor, frame_mask: Tensor, voice: Tensor, mark_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return log F0 and voicing logits [batch, frames]. Without a pitch predictor, all is unvoiced."""
        if not self.config.decoder.pitch:
            zeros = torch.zeros(frame_mask.shape, device=z.device)
            return zeros, zeros - 1
        x = z.detach() + self.punctuation.pitch(mark_ids) if self.config.decoder.punctuation else z.detach()
        return self.pitch(x, frame_mask, self.voice(voice).detach(), self.voice.split_vector(voice).log_f0_mean)

    def decode(self, z: Tensor, frame_mask: Tensor, voice: Tensor, f0: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-mel [batch, frames, bins] before and after the postnet. `f0` is in Hz."""
        return self.decoder(z, frame_mask, self.voice(voice), self.voice.split_vector(voice).mean_mel, f0)
