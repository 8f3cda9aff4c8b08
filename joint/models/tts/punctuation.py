"""Punctuation as an input of the duration and pitch predictors."""

from torch import nn

from joint.text.symbols import MARK_ID_COUNT


class PunctuationEmbeddings(nn.Module):
    """Offsets of size `dim` for the predictors' inputs, by mark id.

    They bypass the shared embedding, which speech must match without knowing the punctuation. They start at zero, so
    a trained model can gain them.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.duration, self.pitch = nn.Embedding(MARK_ID_COUNT, dim), nn.Embedding(MARK_ID_COUNT, dim)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
