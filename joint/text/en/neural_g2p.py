"""Neural grapheme-to-phoneme conversion, with the GRU encoder-decoder checkpoint of g2p_en."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from joint.text.en.lexicon import PHONEMES, Phonemes, find_g2p_en_file

_Array = NDArray[np.float32]

# The checkpoint's vocabularies. Inputs: three special rows, then a to z. Outputs: four, then the phonemes.
_END_OF_WORD, _FIRST_LETTER = 2, 3
_START, _STOP = 2, 3
_OUTPUTS = ("", "", "", "", *sorted((*PHONEMES, "UW")))


class _Gru:
    """One GRU layer with an input embedding, and with the gates in torch's order."""

    def __init__(self, weights: dict[str, _Array], prefix: str) -> None:
        self.input_projections = weights[f"{prefix}_emb"] @ weights[f"{prefix}_w_ih"].T + weights[f"{prefix}_b_ih"]
        self.hidden_weight, self.hidden_bias = weights[f"{prefix}_w_hh"], weights[f"{prefix}_b_hh"]

    def step(self, symbol: int, state: _Array) -> _Array:
        input_gates = self.input_projections[symbol].reshape(3, -1)
        hidden_gates = (self.hidden_weight @ state + self.hidden_bias).reshape(3, -1)
        reset, update = 0.5 + 0.5 * np.tanh(0.5 * (input_gates[:2] + hidden_gates[:2]))
        candidate = np.tanh(input_gates[2] + reset * hidden_gates[2])
        return candidate + update * (state - candidate)


@cache
def _load_checkpoint() -> tuple[_Gru, _Gru, _Array, _Array]:
    with np.load(find_g2p_en_file("checkpoint20.npz")) as archive:
        weights = dict(archive)
    return _Gru(weights, "enc"), _Gru(weights, "dec"), weights["fc_w"], weights["fc_b"]


def predict_phonemes(word: str) -> Phonemes:
    """Decode the phonemes of `word` (a to z only) greedily. The model is reliable up to about 15 letters."""
    encoder, decoder, output_weight, output_bias = _load_checkpoint()
    state = np.zeros(output_weight.shape[1], np.float32)
    for letter in word:
        state = encoder.step(_FIRST_LETTER + ord(letter) - ord("a"), state)
    state = encoder.step(_END_OF_WORD, state)
    symbol, outputs = _START, []
    for _ in range(len(word) + 4):
        state = decoder.step(symbol, state)
        symbol = int(np.argmax(output_weight @ state + output_bias))
        if symbol == _STOP:
            break
        outputs.append(_OUTPUTS[symbol])
    return tuple("UW0" if output == "UW" else output for output in outputs if output)
