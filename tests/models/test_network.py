"""Gradient flow of each loss, and padding invariance of the joint network."""

from collections import Counter
from pathlib import Path

import msgspec
import pytest
import torch

from joint.config import HOP_LENGTH, load_config
from joint.models.encoders.shared_encoder import SharedEncoder
from joint.nn.layers import Dropout, MaskedBatchNorm, make_length_mask
from joint.storage.model_directory import ModelInfo
from joint.text.symbols import CHARACTERS, TOKENS
from joint.train.joint.objective import JointObjective

PRESETS = ["tiny", "base", "paper"]


def build_objective(preset, *overrides):
    torch.manual_seed(0)
    config = load_config(preset, overrides)
    info = ModelInfo(config=config.model, characters=CHARACTERS, tokens=TOKENS)
    objective = JointObjective(info, config.train, class_count=3)
    if config.model.speech.frozen:  # `make_batch` supplies `encoder_logits` in the order of CHARACTERS
        objective.heads.asr.teacher_columns = [*range(len(CHARACTERS))]
    with torch.no_grad():  # zero-initialized layers would block the gradient
        for parameter in objective.parameters():
            if not parameter.any():
                parameter.normal_(std=0.02)
    return objective


def make_batch(objective, sample_counts=(23_000, 9_170)):
    torch.manual_seed(1)
    sample_lengths, token_lengths = torch.tensor(sample_counts), torch.tensor([17, 9])
    width = max(sample_counts)
    frame_count = width // HOP_LENGTH
    frame_mask = make_length_mask(sample_lengths // HOP_LENGTH, frame_count)
    batch = {
        "waveform": 0.07 * torch.randn(2, width) * make_length_mask(sample_lengths, width),
        "sample_lengths": sample_lengths,
        "f0": (100 + 100 * torch.rand(2, frame_count)) * (torch.rand(2, frame_count) < 0.7) * frame_mask,
        "speakers": torch.tensor([0, 2]),
        "tokens": torch.randint(len(TOKENS), (2, 17)),
        "marks": torch.zeros(2, 17, dtype=torch.long),
        "token_lengths": token_lengths,
        "characters": torch.randint(1, len(CHARACTERS), (2, 17)),
        "character_lengths": token_lengths,
    }
    speech = objective.network.config.speech
    if speech.frozen:
        batch |= {
            "features": torch.randn(2, frame_count, speech.width),
            "encoder_logits": torch.randn(2, frame_count, len(CHARACTERS)),
        }
    return batch


def get_module_name(name):
    """Return the top-level network module of state dict key `name`, or `name` itself for training state."""
    return name.split(".")[1] if name.startswith("network.") else name


@pytest.mark.parametrize("preset", ["tiny", "base", pytest.param("paper", marks=pytest.mark.slow)])
def test_loss_gradients_reach_only_expected_modules(preset):
    objective = build_objective(preset, "train.speech_share=0").train()
    encoder = set() if preset == "base" else {"trunk"}
    speech, text = encoder | {"speech_input", "shared"}, {"text", "shared"}
    expected = {
        "ctc": speech | {"ctc"},
        "speaker": encoder | {"speaker", "heads.speaker.centroids"},
        "match": speech | text,
        "decorrelate": speech | text,
        "mel": text | {"voice", "decoder"},
        "align": {"aligner"},
        "binarize": {"aligner"},
        "duration": {"durations"},
    }
    if preset != "paper":
        expected["pitch"] = {"pitch"}
    if preset == "base":
        expected["distil"] = expected["ctc"]
    losses = objective.run(make_batch(objective)).losses
    assert losses.keys() == expected.keys()
    names, parameters = zip(*objective.named_parameters(), strict=True)
    for name, loss in losses.items():
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
        reached = {key for key, gradient in zip(names, gradients, strict=True) if gradient is not None}
        assert reached == {key for key in names if get_module_name(key) in expected[name]}, name


@pytest.mark.parametrize(
    ("override", "name", "expected"),
    [
        ("train.losses.match.stop_gradient=speech", "match", {"text", "shared"}),
        ("train.losses.match.stop_gradient=text", "match", {"trunk", "speech_input", "shared"}),
        ("train.weights.text_ctc=1", "text_ctc", {"text", "shared", "ctc"}),
    ],
)
def test_optional_losses_train_one_modality(override, name, expected):
    objective = build_objective("tiny", override).train()
    objective.run(make_batch(objective)).losses[name].backward()
    assert {get_module_name(key) for key, x in objective.named_parameters() if x.grad is not None} == expected


def test_modality_film_starts_as_identity_and_can_separate_modalities():
    config, x, mask = load_config("tiny").model.shared, torch.randn(2, 9, 96), torch.ones(2, 9, dtype=torch.bool)
    plain, conditioned = SharedEncoder(config).eval(), SharedEncoder(config, has_film=True).eval()
    conditioned.load_state_dict(plain.state_dict(), strict=False)
    torch.testing.assert_close(conditioned(x, mask, "text"), plain(x, mask, "speech"))
    torch.nn.init.normal_(conditioned.encoder.blocks[0].film.weight)
    assert not conditioned(x, mask, "text").allclose(conditioned(x, mask, "speech"), atol=0.1)


def test_mel_loss_from_z_speech_does_not_train_speech_encoder():
    objective = build_objective("tiny", "train.speech_share=1").train()
    objective.run(make_batch(objective)).losses["mel"].backward()
    trained_modules = {
        get_module_name(name) for name, p in objective.named_parameters() if p.grad is not None and p.grad.any()
    }
    assert trained_modules == {"voice", "decoder"}


@pytest.mark.parametrize("preset", [*PRESETS, str(Path(__file__).parents[2] / "egs/an4/an4.yaml")])
@torch.no_grad()
def test_outputs_are_padding_invariant(preset):
    objective = build_objective(preset).eval()
    batch = make_batch(objective)
    sample_count, token_count = int(batch["sample_lengths"][1]), int(batch["token_lengths"][1])
    frame_count = sample_count // HOP_LENGTH
    lengths = {"waveform": sample_count, "tokens": token_count, "marks": token_count, "characters": token_count}
    single_row = {name: x[1:, : lengths.get(name, frame_count)] if x.ndim > 1 else x[1:] for name, x in batch.items()}
    padded, unpadded = objective.run(batch).tensors, objective.run(single_row).tensors
    assert {"z_speech", "z_text", "logits", "embedding", "alignment", "decoded", "voice"} <= padded.keys()
    for name, output in unpadded.items():
        valid_region = tuple(slice(size) for size in output.shape[1:])
        torch.testing.assert_close(padded[name][1][valid_region], output[0], atol=1e-4, rtol=0, msg=name)

    def predict_prosody(batch, outputs):
        network, voice = objective.network, outputs["voice"]
        token_mask = make_length_mask(batch["token_lengths"], batch["tokens"].shape[1])
        mask = make_length_mask(batch["sample_lengths"] // HOP_LENGTH, batch["f0"].shape[1])
        _, durations = network.encode_text(batch["tokens"], token_mask, voice, None)
        return durations[-1, :token_count], *(
            x[-1, :frame_count] for x in network.predict_pitch(outputs["z_text"], mask, voice, None)
        )

    torch.testing.assert_close(predict_prosody(batch, padded), predict_prosody(single_row, unpadded), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("tasks", "losses", "absent"),
    [
        ("[asr]", {"ctc"}, {"speaker", "text", "decoder", "aligner"}),
        ("[speaker]", {"speaker"}, {"shared", "ctc", "text", "decoder"}),
        ("[speaker, tts]", {"speaker", "mel", "align", "binarize", "duration", "pitch"}, {"ctc", "speech_input"}),
    ],
)
def test_disabled_tasks_have_no_modules_or_losses(tasks, losses, absent):
    objective = build_objective("tiny", f"model.tasks={tasks}")
    assert objective.run(make_batch(objective)).losses.keys() == losses
    assert not absent & {get_module_name(name) for name in objective.state_dict()}


def test_shared_embedding_is_standardized_in_training():
    objective = build_objective("tiny").train()
    batch = make_batch(objective, sample_counts=(16_000, 16_000))
    outputs = objective.run(batch).tensors
    for z in (outputs["z_speech"], outputs["z_text"]):
        assert z.mean((0, 1)).abs().max() < 1e-3
        assert (z.std((0, 1)) - 1).abs().max() < 0.02


def test_shipped_model_config_matches_base_preset(shipped):
    assert msgspec.to_builtins(shipped.runtime.info.config) == msgspec.to_builtins(
        load_config("base", ["model.decoder.punctuation=true", "model.speaker.voice_head=true"]).model
    )


def test_dropout_rate_and_rescaling():
    torch.manual_seed(0)
    dropout, x = Dropout(0.1), torch.ones(3, 33_333)
    y = dropout(x)
    assert (y == 0).float().mean().item() == pytest.approx(0.1, abs=0.005)
    assert y.max().item() == pytest.approx(1 / 0.9) and not torch.equal(y, dropout(x))
    assert torch.equal(dropout.eval()(x), x)


@pytest.mark.parametrize("affine", [True, False])
def test_masked_batch_norm_equals_batch_norm_of_the_valid_frames(affine):
    torch.manual_seed(0)
    x, mask = (3 + torch.randn(3, 7, 5)).requires_grad_(), make_length_mask(torch.tensor([7, 2, 4]), 7)
    masked, reference = MaskedBatchNorm(5, affine=affine), torch.nn.BatchNorm1d(5, affine=affine)
    actual, expected = masked(x.masked_fill(~mask[..., None], torch.nan), mask)[mask], reference(x[mask])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(masked.state_dict(), reference.state_dict())
    direction = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, direction)[0] for y in (actual, expected)))


def test_mean_voices_equal_a_sequential_running_mean():
    objective = build_objective("tiny", "train.mean_voice_share=1")
    head, expected, counts = objective.heads.text, {}, Counter()
    for _ in range(8):
        speakers, voices = torch.randint(3, (12,)), torch.randn(12, head.mean_voices.shape[1])
        for speaker, voice in zip(speakers.tolist(), voices, strict=True):
            counts[speaker] += 1
            expected[speaker] = expected.get(speaker, voice).lerp(voice, 1 / min(counts[speaker], 20))
        actual = head._sample_voice(voices, objective.run({"speakers": speakers}, []))
        torch.testing.assert_close(actual, torch.stack([expected[speaker] for speaker in speakers.tolist()]))
    assert head.utterance_counts.tolist() == [counts[speaker] for speaker in range(3)] and max(counts.values()) > 20
