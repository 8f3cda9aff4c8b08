"""The statistics of `analysis`, on cases with known answers."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from analysis.conflict.intervals import estimate_mean, estimate_proportion
from analysis.conflict.summary import summarize_layers, summarize_modules
from analysis.cosines import (
    BETWEEN_TASKS,
    SAME_TASK,
    SHUFFLED_LABELS,
    compare_gradients,
    compute_layer_gradients,
    shuffle_labels,
)
from analysis.probe import speaker_probe
from analysis.scores import compute_retrieval_ranks, compute_silhouette, score_nearest_centroid
from analysis.utterances import sample_round_robin
from joint.data.utterance import Utterance
from joint.errors import JointError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_probe_reaches_bayes_accuracy_of_two_gaussians(rng):
    groups = np.repeat(np.arange(40), 100)
    speakers = (groups < 8).astype(int)  # unequal amounts of speech must not change the result
    frames = rng.normal(size=(len(groups), 4))
    frames[:, 0] += 2 * speakers
    probe = speaker_probe(frames, speakers, groups)
    assert probe.accuracy == pytest.approx(0.841, abs=0.02)  # the normal distribution's mass below 1
    assert probe.chance == 0.5


def test_probe_folds_do_not_leak_utterances(rng):
    groups = np.repeat(np.arange(60), 10)
    frames = rng.normal(size=(60, 80))[groups] + rng.normal(0, 0.01, (len(groups), 80))
    speakers = [f"s{group % 4}" for group in groups]
    assert speaker_probe(frames, speakers, groups).accuracy < 0.45
    assert speaker_probe(frames, speakers, np.arange(len(groups))).accuracy > 0.99  # folds that ignore utterances leak


def test_probe_excludes_speakers_with_one_utterance():
    frames, speakers, groups = np.eye(3)[[0, 0, 1, 1, 2, 2]], list("aabbcc"), list("uvwxyy")
    assert speaker_probe(frames, speakers, groups) == (1.0, 0.5)
    with pytest.raises(JointError, match="two speakers"):
        speaker_probe(frames[2:], speakers[2:], groups[2:])


def test_cosines_and_norm_ratios_match_analytic_gradients():
    network = nn.ModuleDict({name: nn.Linear(1, 1) for name in ("shared", "private")})
    weight, bias, private = network["shared"].weight.sum(), network["shared"].bias.sum(), network["private"].bias.sum()
    real = compute_layer_gradients(network, {"asr": 3 * weight + 4 * bias + private, "tts": -2 * weight + 0 * private})
    shuffled = compute_layer_gradients(network, {"asr": weight, "tts": 4 * bias})
    previous = compute_layer_gradients(network, {"asr": 6 * weight + 8 * bias + private, "tts": torch.nan * weight})
    rows = list(compare_gradients(real, shuffled, previous))
    assert {(row["pair"], row["layer"]) for row in rows} == {("asr / tts", "shared")}
    assert {row["comparison"]: (row["cosine"], row["norm_ratio"]) for row in rows} == {
        BETWEEN_TASKS: (-0.6, 2.5),
        SHUFFLED_LABELS: (0, 0.25),
        SAME_TASK.format("asr"): (1, 0.5),
    }


def make_cosine_table(cosines, layers, ratios=1.0):
    """Return `cosines` [batches, layers] in the format of `measure`."""
    index = pd.MultiIndex.from_product([range(len(cosines)), layers], names=["batch", "layer"])
    values = {"cosine": np.ravel(cosines), "norm_ratio": np.broadcast_to(ratios, np.shape(cosines)).ravel()}
    return pd.DataFrame(values, index).reset_index().assign(pair="asr / tts", comparison=BETWEEN_TASKS)


def test_conflict_proportions_by_module_and_layer():
    table = make_cosine_table([[-0.5, 0.1, -0.2], [-0.3, -0.1, 0.4]], ["trunk.a", "trunk.b", "shared.a"], [[2], [8]])
    modules, layers = summarize_modules(table).set_index("module"), summarize_layers(table).set_index("layer")
    assert modules["conflict"].to_dict() == pytest.approx({"all": 2 / 3, "trunk": 0.75, "shared": 0.5})
    assert modules["layers"].to_dict() == {"all": 3, "trunk": 2, "shared": 1}
    assert layers["conflict"].tolist() == [1, 0.5, 0.5]
    assert layers.loc["trunk.a", ["cosine", "norm_ratio"]].tolist() == pytest.approx([-0.4, 4])


def test_correlated_layers_do_not_narrow_interval(rng):
    names, bounds = [f"shared.{index}" for index in range(50)], ["conflict_low", "conflict_high"]
    independent = summarize_modules(make_cosine_table(rng.normal(size=(16, 50)), names)).loc[0, bounds]
    correlated = summarize_modules(make_cosine_table(np.tile([[1.0], [-1.0]], (8, 50)), names)).loc[0, bounds]
    assert 0.42 < independent.iloc[0] < 0.5 < independent.iloc[1] < 0.58
    assert correlated.iloc[0] < 0.28 and correlated.iloc[1] > 0.72


def test_intervals_match_reference_values():
    assert estimate_mean([1, 2, 3, 4, 5]) == pytest.approx((3, 1.0368, 4.9632), abs=1e-4)
    assert estimate_proportion([1] * 81 + [0] * 182)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-3)  # Wilson's
    assert estimate_proportion([1] * 100) == pytest.approx((1, 0.962, 1), abs=1e-3)
    assert np.isnan([*estimate_mean([1])[1:], *estimate_proportion([1])[1:]]).all()


@pytest.mark.parametrize("proportion, concentration, coverage", [(0.5, 1, 0.95), (0.5, 50, 0.95), (0.1, 3, 0.91)])
def test_proportion_interval_coverage_with_eight_batches(rng, proportion, concentration, coverage):
    """The last case is skewed: most batches have few conflicts, and some have many."""
    probabilities = rng.beta(proportion * concentration, (1 - proportion) * concentration, (1000, 8))
    intervals = np.array([estimate_proportion(samples) for samples in rng.binomial(25, probabilities) / 25])
    is_covered = (intervals[:, 1] <= proportion) & (proportion <= intervals[:, 2])
    assert is_covered.mean() == pytest.approx(coverage, abs=0.025)


def test_shuffle_labels_preserves_audio_and_padding():
    torch.manual_seed(0)
    symbols, lengths = torch.arange(30).repeat(20, 1), torch.full((20,), 20)
    batch = {"waveform": torch.randn(20, 9600), "sample_lengths": 320 * lengths, "speakers": torch.zeros(20).long()}
    batch["utterances"] = []
    batch |= {"characters": symbols, "tokens": symbols, "encoder_logits": symbols[..., None].repeat(1, 1, 2)}
    shuffled = shuffle_labels(batch | {"character_lengths": lengths, "token_lengths": lengths}, 3)
    assert shuffled["waveform"].equal(batch["waveform"]) and set(shuffled["speakers"].tolist()) == {0, 1, 2}
    for name in ("characters", "tokens", "encoder_logits"):
        assert shuffled[name].sort(1).values.equal(batch[name])
        assert shuffled[name][:, 20:].equal(batch[name][:, 20:])
        assert (shuffled[name][:, :20] == batch[name][:, :20]).float().mean() < 0.2


def make_unit_vectors(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 1)


def test_nearest_centroid_is_leave_one_out(rng):
    # 60° is 30° from the mean of its pair and 40° from the other class, but 60° from the other vector of its pair.
    assert score_nearest_centroid(make_unit_vectors(0, 60, 95, 105), list("aabb")).tolist() == [True, False, True, True]
    assert score_nearest_centroid(rng.normal(size=(400, 256)), np.arange(400) % 100).mean() < 0.04
    assert not score_nearest_centroid(np.ones((4, 3)), list("aabb")).any()


def test_silhouette_matches_analytic_value():
    # The cosine distance is 0.5 within each pair, and 1.75 on average to the other pair.
    assert compute_silhouette(make_unit_vectors(0, 60, 180, 240), list("aabb")) == pytest.approx(1 - 0.5 / 1.75)
    assert np.isnan(compute_silhouette(make_unit_vectors(0, 60), list("aa")))


def test_retrieval_ranks_in_both_directions():
    distances = np.array([[1.0, 2, 3], [0, 5, 9], [9, 4, 4]])
    assert compute_retrieval_ranks(distances, list("abc")).tolist() == [1, 2, 2]
    assert compute_retrieval_ranks(distances.T, list("abc")).tolist() == [2, 3, 2]
    assert compute_retrieval_ranks(distances, list("aac")).tolist() == [1, 1, 2]  # either copy of a text is a match


def test_round_robin_sample_prefers_recurring_speakers():
    speakers = [f"once{index}" for index in range(50)] + list("abc") * 20
    utterances = [Utterance(str(index), None, "", name, 1.0) for index, name in enumerate(speakers)]
    assert sorted(u.speaker for u in sample_round_robin(utterances, 12, 4)) == sorted("abc" * 4)
    assert set(sample_round_robin(utterances, 1000, 4)) == set(utterances)


def test_shuffle_labels_draws_extra_fields_from_pool():
    torch.manual_seed(0)
    pool = [Utterance(label, None, "", "s", 1.0, extra={"gender": label, "frames": [*range(30)]}) for label in "fm"]
    batch = {"utterances": pool[:1] * 40, "speakers": torch.zeros(40), "sample_lengths": torch.full((40,), 320)}
    shuffled = shuffle_labels(batch, 1, pool)["utterances"]
    assert {u.extra["gender"] for u in shuffled} == {"f", "m"} and {u.id for u in shuffled} == {"f"}
    assert all(sorted(u.extra["frames"]) == [*range(30)] != u.extra["frames"] for u in shuffled)
    assert pool[0].extra == {"gender": "f", "frames": [*range(30)]}
