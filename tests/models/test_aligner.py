"""The aligner and the duration model, against brute force and closed forms."""

from itertools import combinations, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import betabinom

from joint.config import AlignerConfig
from joint.models.tts.aligner import (
    Aligner,
    compute_binarization_loss,
    compute_diagonal_prior,
    compute_viterbi_durations,
)
from joint.models.tts.durations import compute_duration_loss, upsample_gaussian


def enumerate_paths(scores):
    """Yield the total score and the durations of every monotonic path through `scores` [frames, tokens]."""
    frame_count, token_count = scores.shape
    for boundaries in combinations(range(1, frame_count), token_count - 1):
        spans = list(pairwise((0, *boundaries, frame_count)))
        yield sum(scores[a:b, token].sum() for token, (a, b) in enumerate(spans)), [b - a for a, b in spans]


SHAPES = st.tuples(st.integers(1, 5), st.integers(0, 5)).map(lambda pair: (pair[0] + pair[1], pair[0]))


@given(st.lists(SHAPES, min_size=1, max_size=3), st.integers(0, 1000))
def test_viterbi_matches_brute_force_in_padded_batch(shapes, seed):
    scores = torch.randn(len(shapes), 11, 6, generator=torch.Generator().manual_seed(seed))
    frame_lengths, token_lengths = torch.tensor(shapes).T
    durations = compute_viterbi_durations(scores, frame_lengths, token_lengths)
    for row, (frame_count, token_count) in enumerate(shapes):
        _, expected = max(enumerate_paths(scores[row, :frame_count, :token_count]))
        assert durations[row].tolist() == expected + [0] * (6 - token_count)


@given(SHAPES, st.integers(0, 1000))
def test_forward_sum_loss_and_gradient_match_brute_force(shape, seed):
    scores = torch.randn(1, *shape, generator=torch.Generator().manual_seed(seed), requires_grad=True)
    aligner = Aligner(AlignerConfig(softmax_over="frames"), 4, 4)
    actual = aligner.compute_loss(scores, *torch.tensor([shape]).T)
    expected = -torch.stack([total for total, _ in enumerate_paths(scores[0])]).logsumexp(0) / shape[1]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(x, scores)[0] for x in (actual, expected)), atol=1e-4, rtol=0)


def test_diagonal_prior_is_beta_binomial():
    prior = compute_diagonal_prior(torch.tensor([40, 13]), torch.tensor([9, 5]), 40, 9)
    frame = np.arange(13)[:, None]
    np.testing.assert_allclose(prior[1, :13, :5], betabinom.logpmf(np.arange(5), 5, frame + 1, 13 - frame), atol=1e-5)


def test_binarization_loss_averages_scores_on_hard_path():
    scores = -torch.arange(8.0).view(1, 4, 2)
    loss = compute_binarization_loss(scores, torch.tensor([[1, 2]]), torch.tensor([[True, True, True, False]]))
    assert loss.item() == pytest.approx((0 + 3 + 5) / 3)


def test_gaussian_upsampling_preserves_long_duration():
    durations = torch.tensor([[2, 30, 2]])
    frames = upsample_gaussian(torch.eye(3)[None], durations, durations > 0, 34, spread=0.3)[0]
    assert frames.argmax(1).tolist() == [0] * 2 + [1] * 30 + [2] * 2


def test_duration_loss_is_minimal_at_mean_duration():
    durations, predictions = torch.tensor([[1, 1, 10]]), torch.linspace(1, 10, 91)
    losses = [
        compute_duration_loss(prediction.log().expand(1, 3), durations, durations > 0) for prediction in predictions
    ]
    assert predictions[np.argmin(losses)].item() == pytest.approx(4.0)
