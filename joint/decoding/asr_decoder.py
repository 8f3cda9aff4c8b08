"""Decode encoder outputs to timed words by CTC, attention, or joint CTC/attention search."""

from functools import cached_property
from typing import TYPE_CHECKING, get_args

import numpy as np

from joint.audio.segments import Segment
from joint.config import MAX_BEAM, SAMPLE_RATE, DecoderName
from joint.decoding.attention_search import decode_attention_beam, find_emission_frames
from joint.decoding.ctc import TimedWord, build_timed_words, decode_greedy_words, find_greedy_path
from joint.decoding.ctc_beam_search import decode_ctc_beam
from joint.decoding.homophones import convert_pinyin_to_characters
from joint.decoding.language_model import LanguageModel
from joint.decoding.options import DecodingOptions
from joint.errors import JointError
from joint.runtime.protocol import EncoderOutput, Runtime
from joint.storage.model_directory import CHARACTER_NGRAM

if TYPE_CHECKING:
    from joint.decoding.whisper.transcriber import WhisperTranscriber
    from joint.decoding.whisper.vocabulary import WhisperVocabulary

_MAX_TOKENS_PER_FRAME = 0.6  # 30 per second, above any human speaking rate
_MAX_LENGTH_RATIO, _MAX_EXTRA_TOKENS = 1.25, 4  # attention hypothesis length, relative to the greedy CTC length


class AsrDecoder:
    """The decoding method of one runtime. `decoder` and `beam` (the beam size) override the model's config.

    With a Whisper encoder, the attention decoder is Whisper's, and is greedy by default.
    """

    decoder: DecoderName

    def __init__(self, runtime: Runtime, decoder: DecoderName | None = None, beam: int | None = None) -> None:
        self.runtime, self.info, self.beam = runtime, runtime.info, beam
        attention = self.info.config.attention
        if decoder not in (None, *get_args(DecoderName)):
            raise JointError(f"the decoder is attention, ctc or joint, not {decoder!r}")
        if beam is not None and not 1 <= beam <= MAX_BEAM:
            raise JointError(f"the beam must be between 1 and {MAX_BEAM}, not {beam}")
        if runtime.encoder_directory:
            if decoder == "joint" or (beam and decoder == "ctc"):
                raise JointError("with a Whisper encoder, the decoder is attention, which takes a beam, or ctc")
            self.has_ctc, self.decoder = True, decoder or "attention"
            return
        if not attention and (beam or decoder not in (None, "ctc")):
            raise JointError("this model has no attention decoder: beam must be unset, and the decoder must be ctc")
        self.has_ctc = not attention or attention.ctc_weight > 0
        if decoder == "ctc":
            self._require_ctc()
        self.decoder = decoder or (attention.decoder if attention else "ctc") if self.has_ctc else "attention"

    @property
    def uses_whisper(self) -> bool:
        """Whether transcripts come from Whisper's decoder, unless a language model is given."""
        return bool(self.runtime.encoder_directory) and self.decoder == "attention"

    @property
    def languages(self) -> list[str]:
        """The codes of the languages that this decoder transcribes."""
        return sorted(self._vocabulary.languages) if self.uses_whisper else [self.info.config.language.code]

    def create_whisper_transcriber(self, options: DecodingOptions) -> "WhisperTranscriber | None":
        """Return the transcriber of one recording, or None if `decode_words` is to decode it. `options` are checked."""
        if self.uses_whisper and not options.lm:
            from joint.decoding.whisper.transcriber import WhisperTranscriber

            return WhisperTranscriber(self.runtime, self._vocabulary, options, self.beam or 1)
        whisper_options = {
            "translate": options.translate,
            "hotwords": options.hotwords,
            f"language={options.language!r}": options.language not in (None, self.info.config.language.code),
        }
        if names := [name for name, value in whisper_options.items() if value]:
            cause = "a language model implies the ctc decoder" if self.uses_whisper else f"this one is {self.decoder}"
            raise JointError(f"{' and '.join(names)}: needs a Whisper encoder with its own decoder, but {cause}")
        return None

    def warm_up(self) -> None:
        """Load the speech encoder, and Whisper's decoder if it is used, by running them on silence."""
        segment = Segment(0, np.zeros(SAMPLE_RATE, np.float32), None, 0.0)
        output = self.runtime.encode_speech(segment.samples)
        if transcriber := self.create_whisper_transcriber(DecodingOptions()):
            transcriber.transcribe_segments([(segment, output)])

    def decode_words(
        self, output: EncoderOutput, start_frame: int = 0, lm: LanguageModel | None = None
    ) -> list[TimedWord]:
        """Decode `output`, whose first frame is `start_frame` of the recording.

        `lm` selects CTC beam search with shallow fusion. For pinyin units, it selects their characters instead.
        """
        if self.info.lexicon:
            syllables = self._decode_without_lm(output, start_frame)
            return convert_pinyin_to_characters(syllables, self.info.lexicon, lm or self._character_lm)
        if lm:
            self._require_ctc()
            return decode_ctc_beam(output.log_probs, self.info.characters, lm, start_frame)
        return self._decode_without_lm(output, start_frame)

    def _decode_without_lm(self, output: EncoderOutput, start_frame: int) -> list[TimedWord]:
        attention, log_probs, vocabulary = self.info.config.attention, output.log_probs, self.info.characters
        if not attention or self.decoder == "ctc":
            return decode_greedy_words(log_probs, vocabulary, start_frame)
        max_length = int(len(log_probs) * _MAX_TOKENS_PER_FRAME)
        if self.has_ctc:  # bounds hallucinations: unlike CTC, the attention decoder can ignore its input
            ctc_length = len(find_greedy_path(log_probs))
            max_length = min(max_length, ctc_length and int(ctc_length * _MAX_LENGTH_RATIO) + _MAX_EXTRA_TOKENS)
        ctc_weight, beam = attention.ctc_weight * (self.decoder == "joint"), self.beam or attention.beam
        hypothesis = decode_attention_beam(self.runtime, output, beam, ctc_weight, attention.length_penalty, max_length)
        tokens = [token for token, _ in hypothesis]
        if self.has_ctc:
            frames, scores = find_emission_frames(log_probs, tokens), log_probs.copy()
        else:
            frames = [int((step + 0.5) * len(log_probs) / len(tokens)) for step in range(len(tokens))]
            scores = np.full_like(log_probs, -np.inf)
        scores[frames, tokens] = np.maximum(scores[frames, tokens], [log_prob for _, log_prob in hypothesis])
        return build_timed_words(zip(frames, tokens, strict=True), scores, vocabulary, start_frame)

    @cached_property
    def _vocabulary(self) -> "WhisperVocabulary":
        from joint.decoding.whisper.vocabulary import WhisperVocabulary
        from joint.storage.whisper_checkpoint import find_metadata_directory

        assert self.runtime.encoder_directory
        return WhisperVocabulary(find_metadata_directory(self.runtime.encoder_directory))

    @cached_property
    def _character_lm(self) -> LanguageModel:
        return LanguageModel(self.runtime.directory / CHARACTER_NGRAM)

    def _require_ctc(self) -> None:
        if not self.has_ctc:
            raise JointError("this model's CTC head is untrained: decode by attention, without a language model")
