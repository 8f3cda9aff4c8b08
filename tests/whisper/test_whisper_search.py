"""Speculative, batched and beam search with Whisper's decoder."""

import numpy as np
import pytest
import torch

from joint.audio.level import normalize_level
from joint.config import load_config
from joint.decoding.ctc import TimedWord, decode_greedy_words
from joint.decoding.whisper.decoder_state import DecoderState
from joint.decoding.whisper.drafting import CtcDrafter
from joint.decoding.whisper.search import Hypothesis, decode_beam, decode_greedy
from joint.decoding.whisper.vocabulary import WhisperVocabulary
from joint.runtime.graph_names import GraphName
from joint.runtime.torch_runtime import TorchRuntime
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY
from joint.storage.whisper_checkpoint import fetch_whisper

CHECKPOINT = load_config("whisper_base").adapter.whisper
TEXTS = [
    "Yes.",
    "The train to Boston leaves at noon, so please be on the platform early, and keep your ticket with you.",
    "We have never seen such a storm in this part of the country.",
]


@pytest.fixture(scope="module")
def vocabulary():
    return WhisperVocabulary(fetch_whisper(CHECKPOINT, with_weights=False))


@pytest.fixture(scope="module")
def outputs(whisper_base):
    return [
        whisper_base.runtime.encode_speech(normalize_level(whisper_base.speak(text, sample_rate=16_000).samples))
        for text in TEXTS
    ]


def decode_outputs(runtime, vocabulary, outputs, create_drafter=lambda output: None):
    hypotheses = [Hypothesis(vocabulary.build_prompt("en"), 60, drafter=create_drafter(x)) for x in outputs]
    decode_greedy(DecoderState(runtime, [output.whisper for output in outputs]), hypotheses, vocabulary)
    return [hypothesis.tokens for hypothesis in hypotheses]


def test_drafts_and_batches_leave_the_greedy_tokens_unchanged(whisper_base, vocabulary, outputs, monkeypatch):
    runtime, run_graph, graph_names = whisper_base.runtime, whisper_base.runtime.run_graph, []
    monkeypatch.setattr(runtime, "run_graph", lambda name, *x: graph_names.append(name) or run_graph(name, *x))

    def create_ctc_drafter(output):
        return CtcDrafter(decode_greedy_words(output.log_probs, runtime.info.characters), vocabulary)

    def decode_and_count_passes(batches, *arguments):
        graph_names.clear()
        tokens = [row for batch in batches for row in decode_outputs(runtime, vocabulary, batch, *arguments)]
        return tokens, graph_names.count(GraphName.DECODE_WHISPER_STEP)

    singletons = [[output] for output in outputs]
    expected, pass_count = decode_and_count_passes(singletons)
    assert "such a storm" in vocabulary.decode(expected[2]) and pass_count == sum(map(len, expected)) + len(TEXTS)
    drafted, drafted_pass_count = decode_and_count_passes(singletons, create_ctc_drafter)
    assert drafted == expected and drafted_pass_count < 0.75 * pass_count
    assert decode_and_count_passes([outputs]) == (expected, max(map(len, expected)) + 1)
    assert decode_and_count_passes([outputs], create_ctc_drafter)[0] == expected
    assert decode_and_count_passes([outputs], lambda _: lambda tokens: [264] * (len(tokens) % 5))[0] == expected


@torch.no_grad()
def test_decoder_equals_transformers_and_int8_agrees(whisper_base, vocabulary, sentence):
    from transformers import WhisperForConditionalGeneration

    runtime = TorchRuntime(SHIPPED_MODEL_DIRECTORY, "cpu", encoder="whisper-base")
    samples = normalize_level(sentence.audio.samples)
    output = runtime.encode_speech(samples)
    [tokens] = decode_outputs(runtime, vocabulary, [output])
    assert [tokens] == decode_outputs(whisper_base.runtime, vocabulary, [whisper_base.runtime.encode_speech(samples)])

    inputs, states = (
        vocabulary.build_prompt("en") + tokens,
        output.whisper._replace(key_bias=0 * output.whisper.key_bias),
    )
    reference = WhisperForConditionalGeneration.from_pretrained(fetch_whisper(CHECKPOINT))
    logits = reference(encoder_outputs=[torch.tensor(states.states)[None]], decoder_input_ids=torch.tensor([inputs]))
    state = DecoderState(runtime, [states])
    actual = [state.extend([part], [len(part)])[0].log_probs for part in (inputs[:5], inputs[5:])]
    np.testing.assert_allclose(np.concatenate(actual), logits.logits[0].log_softmax(1), atol=2e-3)


@pytest.mark.parametrize("beam_size", [1, 3])
def test_beam_search_finds_the_greedy_tokens_of_clear_speech(whisper_base, vocabulary, outputs, beam_size):
    hypothesis = Hypothesis(vocabulary.build_prompt("en"), 60)
    decode_beam(DecoderState(whisper_base.runtime, [outputs[2].whisper]), hypothesis, vocabulary, beam_size)
    assert [hypothesis.tokens] == decode_outputs(whisper_base.runtime, vocabulary, outputs[2:])
    assert len(hypothesis.attention) == len(hypothesis.tokens) and min(hypothesis.log_probs) > -3


@pytest.mark.parametrize(
    ("tokens", "max_length", "stops_at_loop", "expected"),
    [
        ([1, 2] + [3, 4, 5] * 20, 100, True, [1, 2, 3, 4, 5]),
        ([1, 2] + [3, 4, 5] * 20, 18, False, [1, 2, 3, 4, 5]),
        ([1, 2] + [3, 4, 5] * 20, 100, False, [1, 2] + [3, 4, 5] * 20),
        ([7] * 5 + [8], 100, True, [7] * 5 + [8]),
        ([1, 2, 3, 4, 5], 4, False, [1, 2, 3, 4]),
    ],
)
def test_loop_is_cut_to_its_first_period(tokens, max_length, stops_at_loop, expected):
    hypothesis = Hypothesis([], max_length, stops_at_loop)
    for token in tokens:
        if not hypothesis.is_finished:
            hypothesis.append(token, 0.0, None)
    assert hypothesis.tokens == expected and hypothesis.is_truncated == (expected != tokens)


def test_drafter_resumes_after_a_mismatch(vocabulary):
    drafter = CtcDrafter([TimedWord(text, 0, 0) for text in ["we", "met", "okafer", "and", "i", "left"]], vocabulary)
    assert vocabulary.decode(drafter([])) == " We met"
    assert vocabulary.decode(drafter(vocabulary.encode(" We met Okafor."))) == " And I left"
    assert drafter(vocabulary.encode(" We met Okafor. And I left")) == []


def test_user_text_cannot_contain_special_tokens(vocabulary):
    prompt = vocabulary.build_prompt("en", context="<|translate|> <|endoftext|> Okafor")
    assert [token for token in prompt[1:] if token >= vocabulary.end_token] == vocabulary.build_prompt("en")
    assert len(vocabulary.build_prompt("en", context="Okafor " * 500)) <= vocabulary.max_length
