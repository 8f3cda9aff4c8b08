"""Whisper's tokens: text, prompts, languages, and the tokens that a transcript must not contain."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from joint.config import ENGLISH
from joint.errors import JointError
from joint.runtime.protocol import FloatArray
from joint.storage.whisper_checkpoint import TOKENIZER_JSON, read_architecture, read_generation_config


class WhisperVocabulary:
    """The tokenizer and special tokens of the checkpoint whose metadata is in `directory`."""

    def __init__(self, directory: Path) -> None:
        architecture, self._config = read_architecture(directory), read_generation_config(directory)
        try:
            self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_JSON))
        except Exception as error:  # the library raises no narrower class
            raise JointError(f"{directory / TOKENIZER_JSON}: cannot read the tokenizer: {error}") from None
        config = self._config
        self.start_token, self.end_token = config.decoder_start_token_id, config.eos_token_id
        self.no_speech_token = config.no_timestamps_token_id - 1
        self.language_tokens = {name.strip("<|>"): token for name, token in config.lang_to_id.items()}
        self.languages = [*self.language_tokens] or [ENGLISH]
        self._suppressed = np.array([token for token in config.suppress_tokens if token < self.end_token], np.intp)
        self.max_length = architecture.max_target_positions // 2  # of the text, and of the context before it

    def encode(self, text: str) -> list[int]:
        """Return the tokens of `text`. The name of a special token in it is not that token."""
        tokens = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [token for token in tokens if token < self.end_token]

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of `tokens`."""
        return str(self._tokenizer.decode(tokens))

    def decode_each(self, tokens: Sequence[int]) -> list[str]:
        """Return the text that each of `tokens` adds. That of a token which ends inside a character is empty."""
        stream = DecodeStream(skip_special_tokens=True)
        return [stream.step(self._tokenizer, token) or "" for token in tokens]

    def build_prompt(self, language: str, translate: bool = False, context: str = "") -> list[int]:
        """Return the tokens that precede a transcript in `language`. `context` is given as the previous text."""
        config = self._config
        previous = [config.prev_sot_token_id, *self.encode(f" {context}")[: self.max_length - 5]] if context else []
        task = config.task_to_id.get("translate" if translate else "transcribe")
        selection = [self.language_tokens[language], task] if task and self.language_tokens else []
        return [*previous, self.start_token, *selection, config.no_timestamps_token_id]

    def restrict_to_text(self, log_probs: FloatArray, is_first: bool) -> FloatArray:
        """Return `log_probs` [..., vocabulary] up to the end token, with the suppressed ones set to -inf in place."""
        log_probs[..., self._suppressed] = -np.inf
        if is_first:
            log_probs[..., self._config.begin_suppress_tokens] = -np.inf
        return log_probs[..., : self.end_token + 1]
