"""The attention decoder, its beam search, and CTC's prefix scores."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import joint
from joint.cli.main import main
from joint.config import AttentionConfig, load_config
from joint.decoding.asr_decoder import AsrDecoder
from joint.decoding.attention_search import CtcPrefixScorer, decode_attention_beam, find_emission_frames
from joint.models.asr.attention_decoder import AttentionDecoder
from joint.models.network import JointNetwork
from joint.runtime.protocol import EncoderOutput
from joint.storage.model_directory import ModelInfo
from joint.text.symbols import CHARACTERS, TOKENS
from joint.train.optim import compute_learning_rate

SMALL_OVERRIDES = ["model.shared.blocks=1", "model.attention.blocks=1"]


def make_random_log_probs(seed, frame_count, classes):
    return (
        torch.randn(frame_count, classes, generator=torch.Generator().manual_seed(seed)).mul(2).log_softmax(1).numpy()
    )


def make_stub_runtime(get_probabilities):
    """Return a runtime whose decoder outputs `get_probabilities(prefix)`. Its KV cache stores the prefix."""

    def decode_step(symbols, memory, kv_cache):
        kv_cache = np.concatenate([kv_cache, symbols.astype(np.float32)[:, None, None, None]], 1)
        return np.log([get_probabilities([*row[1:, 0, 0].astype(int)]) for row in kv_cache]).astype(
            np.float32
        ), kv_cache

    return SimpleNamespace(
        compute_cross_attention_cache=lambda z: np.zeros((1, 1, 1), np.float32), decode_step=decode_step
    )


def search_tokens(runtime, beam, log_probs=None, ctc_weight=0.0, length_penalty=0.0, max_length=12):
    output = EncoderOutput(None, log_probs)
    return [token for token, _ in decode_attention_beam(runtime, output, beam, ctc_weight, length_penalty, max_length)]


def test_transformer_preset_size_and_noam_schedule():
    config = load_config("transformer")
    network = JointNetwork(ModelInfo(config=config.model, characters=CHARACTERS, tokens=TOKENS))
    assert len(network.shared.encoder.blocks) == len(network.attention.layers) == 6
    assert all(block.conv is None for block in network.shared.encoder.blocks)
    assert network.shared.encoder.positional_encoding.embedding.requires_grad
    for step in (0, 999, 4000, 64_000):
        noam = 256**-0.5 * min((step + 1) ** -0.5, (step + 1) * 4000**-1.5)
        assert compute_learning_rate(config.train, step, 10**6) == pytest.approx(noam, rel=1e-3)


@torch.no_grad()
def test_cached_decoding_equals_uncached_and_ignores_padding():
    torch.manual_seed(0)
    decoder = AttentionDecoder(AttentionConfig(blocks=2, heads=2, ffn=32), 16, 7).eval()
    z, symbols = torch.randn(1, 20, 16), torch.randint(7, (3, 9))
    expected = decoder(symbols, decoder.compute_cross_attention_cache(z), (torch.arange(20) < 13)[None])[0]
    memory, kv_cache = decoder.compute_cross_attention_cache(z[:, :13]), torch.zeros(3, 0, 2, 32)
    for step in range(9):
        logits, new_cache = decoder(symbols[:, step, None], memory, torch.ones(1, 13, dtype=torch.bool), kv_cache)
        kv_cache = torch.cat([kv_cache, new_cache], 1)
        torch.testing.assert_close(logits[:, 0], expected[:, step], atol=1e-5, rtol=0)


@given(st.integers(0, 1000), st.lists(st.integers(1, 2), max_size=3))
def test_prefix_scores_equal_the_sum_over_all_paths(seed, text):
    log_probs = make_random_log_probs(seed, 5, 3)
    expected = np.zeros(3)
    for path in itertools.product(range(3), repeat=5):
        collapsed = [token for token, _ in itertools.groupby(path) if token]
        if collapsed[: len(text)] == text:
            expected[[*collapsed, 0][len(text)]] += np.exp(log_probs[range(5), path].sum(dtype=float))
    scorer = CtcPrefixScorer(log_probs)
    for symbol in text:
        scorer.extend_prefixes(np.array([0]), np.array([symbol]))
    np.testing.assert_allclose(np.exp(scorer.score_next_tokens()[0]), expected, rtol=1e-4, atol=1e-12)


@given(st.integers(0, 1000), st.lists(st.integers(1, 3), min_size=1, max_size=4))
def test_emission_frames_match_exhaustive_search(seed, classes):
    log_probs = make_random_log_probs(seed, 6, 4)
    expected = max(
        itertools.combinations(range(6), len(classes)), key=lambda frames: log_probs[[*frames], classes].sum()
    )
    assert find_emission_frames(log_probs, classes) == [*expected]


def test_beam_search_outscores_greedy_search():
    table = {(): [0.01, 0.55, 0.44], (1,): [0.4, 0.3, 0.3], (2,): [0.98, 0.01, 0.01]}
    runtime = make_stub_runtime(lambda text: table.get((*text,), [0.9, 0.05, 0.05]))
    assert (search_tokens(runtime, 1), search_tokens(runtime, 4)) == ([1], [2])


def test_length_penalty_favors_longer_hypotheses():
    runtime = make_stub_runtime(lambda text: [[0.3, 0.69, 0.01], [0.01, 0.6, 0.39], [0.6, 0.2, 0.2]][min(len(text), 2)])
    assert (search_tokens(runtime, 4, length_penalty=0), search_tokens(runtime, 4, length_penalty=1)) == ([], [1, 1])


def test_repetition_loop_is_ended_by_ctc_or_truncated():
    looping = make_stub_runtime(lambda text: [1e-4, 0.01, 0.98] if len(text) % 2 else [1e-4, 0.98, 0.01])
    log_probs = np.log(np.eye(3)[[0, 1, 0, 2, 0, 1, 0, 0, 0, 0]] + 1e-9).astype(np.float32)
    assert search_tokens(looping, 4, log_probs, ctc_weight=0.5) == [1, 2, 1]
    assert search_tokens(looping, 1, max_length=200) == [1, 2]


@pytest.fixture(scope="module")
def attention_model(train_arguments, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("attention_model")
    assert main(train_arguments(output_directory, *SMALL_OVERRIDES, config="transformer_small")) == 0
    return output_directory


@pytest.mark.parametrize("decoder", ["attention", "joint"])
def test_untrained_decoder_outputs_nothing_for_non_speech(attention_model, decoder):
    model = joint.load(attention_model, decoder=decoder)
    noise = np.random.default_rng(0).normal(0, 0.1, 48_000)
    assert [model.transcribe(joint.Audio(samples, 16_000)).text for samples in (noise, 0 * noise)] == ["", ""]
    blank = np.log(np.eye(len(CHARACTERS), dtype=np.float32)[[0] * 100] + 1e-6)
    assert AsrDecoder(model.runtime, decoder).decode_words(EncoderOutput(np.ones((100, 128), np.float32), blank)) == []


def test_seeded_training_with_augmentation_is_reproducible(attention_model, train_arguments, tmp_path):
    for seed in (0, 1):
        arguments = train_arguments(
            tmp_path / str(seed), *SMALL_OVERRIDES, f"train.seed={seed}", config="transformer_small"
        )
        assert main(arguments) == 0
    first, repeated, other = (
        directory / "model.safetensors" for directory in (attention_model, tmp_path / "0", tmp_path / "1")
    )
    assert first.read_bytes() == repeated.read_bytes() != other.read_bytes()


def test_attention_only_model_gives_monotonic_times_and_rejects_ctc_decoding(cli, train_arguments, tmp_path, sentence):
    arguments = train_arguments(tmp_path, *SMALL_OVERRIDES, "train.weights.ctc=0", config="transformer_small")
    assert "ctc_weight" in cli(*arguments).err
    assert cli(*arguments, "--set", "model.attention.ctc_weight=0").status == 0
    model = joint.load(tmp_path, beam=1)
    model.runtime.network.attention.output.bias[0] = -20  # suppresses EOS, so that the hypothesis is not empty
    output = model.runtime.encode_speech(sentence.audio.samples)
    times = [time for word in model.asr_decoder.decode_words(output) for time in (word.start, word.end)]
    assert times and times == sorted(times) and times[-1] <= sentence.audio.duration
    assert "CTC head is untrained" in cli("asr", sentence.path, "--model", tmp_path, "--decoder", "ctc").err


def test_attention_head_trains_in_a_multitask_model(tiny_model, cli, train_arguments, tmp_path):
    head = "model.attention={blocks: 1, heads: 2, ffn: 32}"
    assert cli(*train_arguments(tmp_path, head, "train.remedy=pcgrad"), "--init", tiny_model).status == 0
    first = (tmp_path / "history.jsonl").read_text().splitlines()[0]
    assert all(f'"{loss}"' in first for loss in ("attention", "ctc", "mel", "speaker", "match"))
    assert "attention.embedding.weight" in load_file(tmp_path / "model.safetensors")


def test_decoder_options_are_validated(attention_model, tiny_model, cli, sentence):
    assert "no attention decoder" in cli("asr", sentence.path, "--model", tiny_model, "--beam", 4).err
    assert "between 1 and 64" in cli("asr", sentence.path, "--model", attention_model, "--beam", 10**6).err
