"""Alignment learning between mel frames and tokens (Badlani et al., 2022)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import AlignerConfig
from joint.nn.layers import ConvStack, make_length_mask, masked_time_mean
from joint.nn.mel import LOG_MEL_STD
from joint.text.symbols import PAUSE, PAUSE_FRAMES, WORD_BOUNDARY

LOG_ZERO = -1e4


class Aligner(nn.Module):
    """Compares the mel with a separate token embedding, so it shares no gradient with the encoders.

    As published, each frame's scores are a softmax over the tokens, and the forward-sum loss has a blank.
    A softmax over the frames makes them likelihood ratios instead, so a token gains nothing by matching
    every frame. Neither the blank nor a strong prior is then needed to keep the word boundary token from
    absorbing the words' frames, and silence can align to the silence tokens.
    """

    def __init__(self, config: AlignerConfig, bins: int, token_count: int) -> None:
        super().__init__()
        self.prior_weight, self.softmax_over_tokens = config.prior, config.softmax_over == "tokens"
        self.mel_encoder = ConvStack(bins, config.channels, config.channels, (3, 1))
        self.embedding = nn.Embedding(token_count, config.channels)
        nn.init.normal_(self.embedding.weight, std=0.02)

    def forward(self, mel: Tensor, frame_lengths: Tensor, tokens: Tensor, token_lengths: Tensor) -> Tensor:
        """`mel` [batch, frames, bins] and `tokens` [batch, tokens] -> log scores [batch, frames, tokens].

        The scores include the diagonal prior.
        """
        mask = make_length_mask(frame_lengths, mel.shape[1])
        queries = self.mel_encoder((mel - masked_time_mean(mel, mask)[:, None]) / LOG_MEL_STD, mask)
        keys = self.embedding.weight
        with torch.autocast(mel.device.type, enabled=False):
            squared_distances = queries.square().sum(2, keepdim=True) - 2 * queries @ keys.T + keys.square().sum(1)
        scores = -squared_distances.clamp(min=1e-6).sqrt()
        if not self.softmax_over_tokens:
            scores = scores.masked_fill(~mask[..., None], LOG_ZERO).log_softmax(1)
            scores = scores + frame_lengths.float().log()[:, None, None]
        scores = scores.gather(2, tokens[:, None].expand(-1, mel.shape[1], -1))
        scores = scores.masked_fill(~make_length_mask(token_lengths, tokens.shape[1])[:, None], LOG_ZERO)
        prior = self.prior_weight * compute_diagonal_prior(frame_lengths, token_lengths, *scores.shape[1:])
        return (scores.log_softmax(2) if self.softmax_over_tokens else scores) + prior

    def compute_loss(self, scores: Tensor, frame_lengths: Tensor, token_lengths: Tensor) -> Tensor:
        """Forward-sum loss of `scores`: the negative log of the sum over all monotonic paths, per token."""
        padded = F.pad(scores, (1, 0), value=-1.0 if self.softmax_over_tokens else LOG_ZERO)
        targets = torch.arange(1, scores.shape[2] + 1, device=scores.device).expand(len(scores), -1)
        log_probs = padded.log_softmax(2).transpose(0, 1)
        loss = F.ctc_loss(log_probs, targets, frame_lengths, token_lengths, zero_infinity=True)
        if self.softmax_over_tokens:
            return loss
        # Undo the per-frame normalization that `ctc_loss` requires.
        log_normalizers = scores.logsumexp(2) * make_length_mask(frame_lengths, scores.shape[1])
        return loss - (log_normalizers.sum(1) / token_lengths).mean()


def compute_diagonal_prior(frame_lengths: Tensor, token_lengths: Tensor, height: int, width: int) -> Tensor:
    """Return log BetaBinomial(token; token_length, frame + 1, frame_length - frame), with 0 in the padding.

    Its shape is [batch, `height` frames, `width` tokens].
    """
    indices = torch.arange(height + width + 1, device=frame_lengths.device)
    log_factorial, a, b = indices.clamp(min=1).double().log().cumsum(0), indices[:height], indices[: width + 1]
    # Lattice paths into a cell, times those out of it, divided by all paths through its frame; in logs.
    paths = log_factorial[a[:, None] + b] - log_factorial[a, None] - log_factorial[b]
    rows, columns = frame_lengths[:, None] - 1 - a, token_lengths[:, None] - b[:-1]
    outgoing_paths = paths[rows.clamp(min=0)].gather(2, columns.clamp(min=0)[:, None].expand(-1, height, -1))
    total = log_factorial[frame_lengths + token_lengths] - log_factorial[frame_lengths] - log_factorial[token_lengths]
    prior = (paths[:, :-1] + outgoing_paths - total[:, None, None]).float()
    return prior * ((rows >= 0)[..., None] & (columns > 0)[:, None])


def compute_viterbi_durations(scores: Tensor, frame_lengths: Tensor, token_lengths: Tensor) -> Tensor:
    """`scores` [batch, frames, tokens] -> the best path's durations [batch, tokens], each at least 1 frame.

    It runs on the device of `scores`, with one running maximum per token instead of one step per frame. A token's
    `delay` is its first frame minus its index, and never decreases along a path.
    """
    batch_size, frame_count, token_count = scores.shape
    delays, indices = (torch.arange(count, device=scores.device) for count in (frame_count, token_count))
    totals = scores.detach().permute(2, 0, 1).double().cumsum(2)
    # `gains[i - 1, :, delay]`: the change in a path's score if token i starts at that delay, and not at frame 0.
    last_frames = (indices[:-1, None, None] + delays).clamp(max=frame_count - 1).expand(-1, batch_size, -1)
    gains = (totals[:-1] - totals[1:]).gather(2, last_frames)
    best_scores, best_delays = torch.zeros_like(totals[0]), [delays.new_zeros(batch_size, frame_count)]
    for gain in gains:
        best_scores, best_delay = (best_scores + gain).cummax(1)
        best_delays.append(best_delay)
    is_valid = indices[:, None] < token_lengths
    path = [(frame_lengths - token_lengths).clamp(min=0)[:, None]]
    for backpointers in torch.where(is_valid[..., None], torch.stack(best_delays), delays).flip(0):
        path.append(backpointers.gather(1, path[-1]))
    return torch.cat(path[::-1], 1).diff() + is_valid.T


def label_pauses(tokens: Tensor, durations: Tensor, vocabulary: Sequence[str]) -> Tensor:
    """Return the ids `tokens` [batch, tokens] with `PAUSE` for each word boundary whose duration is that of a pause."""
    is_pause = (tokens == vocabulary.index(WORD_BOUNDARY)) & (durations >= PAUSE_FRAMES)
    return tokens.masked_fill(is_pause, vocabulary.index(PAUSE))


def compute_binarization_loss(scores: Tensor, durations: Tensor, mask: Tensor) -> Tensor:
    """Negative mean of `scores` along the hard alignment `durations`, over the frames in `mask`."""
    return -masked_time_mean(scores.gather(2, find_frame_tokens(durations, scores.shape[1])[..., None]), mask).mean()


def find_frame_tokens(durations: Tensor, frame_count: int) -> Tensor:
    """`durations` [batch, tokens] -> the index of each frame's token [batch, `frame_count`]."""
    frames = torch.arange(frame_count, device=durations.device).repeat(len(durations), 1)
    return torch.searchsorted(durations.cumsum(1), frames, right=True).clamp(max=durations.shape[1] - 1)
