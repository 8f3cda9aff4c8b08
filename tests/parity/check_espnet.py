"""Given the same weights and unpadded inputs, the parts of `paper` match ESPnet's. Run by `make parity`."""

import pytest
import torch
from espnet.nets.pytorch_backend.conformer.convolution import ConvolutionModule
from espnet.nets.pytorch_backend.conformer.encoder_layer import EncoderLayer
from espnet.nets.pytorch_backend.transformer.attention import RelPositionMultiHeadedAttention
from espnet.nets.pytorch_backend.transformer.embedding import RelPositionalEncoding
from espnet.nets.pytorch_backend.transformer.positionwise_feed_forward import PositionwiseFeedForward

from benchmarks.espnet_paper import load_jets_module
from joint.config import load_config
from joint.models.tts.aligner import (
    Aligner,
    compute_binarization_loss,
    compute_diagonal_prior,
    compute_viterbi_durations,
)
from joint.models.tts.durations import upsample_gaussian
from joint.nn.conformer import ConformerBlock

PAPER = load_config("paper", ["model.shared.dropout=0", "model.text.dropout=0"]).model
FRAME_LENGTHS, TOKEN_LENGTHS = torch.tensor([61]), torch.tensor([14])


def build_espnet_block(module, config):
    dim = config.dim
    first, last = (PositionwiseFeedForward(dim, config.ffn, 0.0, torch.nn.SiLU()) for _ in range(2))
    attention, conv = (
        RelPositionMultiHeadedAttention(config.heads, dim, 0.0),
        ConvolutionModule(dim, config.kernel, torch.nn.SiLU()),
    )
    espnet = EncoderLayer(dim, attention, last, first, conv, 0.0)
    pairs = [
        *zip(
            (espnet.norm_ff_macaron, first.w_1, first.w_2),
            (module.feed_forward_macaron[index] for index in (0, 1, 4)),
            strict=True,
        ),
        *zip((espnet.norm_ff, last.w_1, last.w_2), (module.feed_forward[index] for index in (0, 1, 4)), strict=True),
        (espnet.norm_mha, module.attention_norm),
        (attention.linear_out, module.attention.output),
        (attention.linear_pos, module.attention.position),
        (espnet.norm_conv, module.conv.gate[0]),
        (conv.pointwise_conv1, module.conv.gate[1]),
        (conv.depthwise_conv, module.conv.depthwise),
        (conv.norm, module.conv.norm),
        (conv.pointwise_conv2, module.conv.output),
        (espnet.norm_final, module.norm),
    ]
    for target, source in pairs:
        target.load_state_dict({key: source.state_dict()[key].view_as(x) for key, x in target.state_dict().items()})
    for index, linear in enumerate((attention.linear_q, attention.linear_k, attention.linear_v)):
        linear.load_state_dict({key: x.chunk(3)[index] for key, x in module.attention.qkv.state_dict().items()})
    attention.pos_bias_u.data = module.attention.content_bias.view(config.heads, -1)
    attention.pos_bias_v.data = module.attention.position_bias.view(config.heads, -1)
    return espnet


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("config", [PAPER.shared, PAPER.text], ids=["shared", "text"])
@torch.no_grad()
def test_conformer_block_matches_espnet(config, training):
    torch.manual_seed(0)
    module = ConformerBlock(config).train(training)
    for parameter in module.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    x, mask = torch.randn(2, 45, config.dim), torch.ones(2, 45, dtype=torch.bool)
    positions = RelPositionalEncoding(config.dim, 0.0)(x)[1]
    (expected, _), _ = build_espnet_block(module, config).train(training)((x, positions), mask[:, None])
    torch.testing.assert_close(module(x, mask), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_aligner_scores_match_jets():
    torch.manual_seed(0)
    module, mel, tokens = Aligner(PAPER.aligner, 80, 30), torch.randn(1, 61, 80), torch.randint(30, (1, 14))
    module.embedding.weight.normal_()
    queries = []
    module.mel_encoder.register_forward_hook(lambda *call: queries.append(call[2]))
    scores = module(mel, FRAME_LENGTHS, tokens, TOKEN_LENGTHS)
    # ESPnet's convolutions become identities on the same queries and keys, so only the scoring is compared.
    reference = load_jets_module("alignments")["AlignmentModule"](8, 8)
    for name in ("t_conv1", "t_conv2", "f_conv1", "f_conv2", "f_conv3"):
        setattr(reference, name, torch.nn.Identity())
    torch.testing.assert_close(
        scores,
        reference(module.embedding(tokens) + 20, queries[0] + 20, TOKEN_LENGTHS, FRAME_LENGTHS),
        atol=1e-4,
        rtol=0,
    )


def test_aligner_losses_and_durations_match_jets():
    torch.manual_seed(0)
    scores = (3 * torch.randn(1, 61, 14)).log_softmax(2) + compute_diagonal_prior(FRAME_LENGTHS, TOKEN_LENGTHS, 61, 14)
    expected_durations, expected_binarization = load_jets_module("alignments")["viterbi_decode"](
        scores, TOKEN_LENGTHS, FRAME_LENGTHS
    )
    durations = compute_viterbi_durations(scores, FRAME_LENGTHS, TOKEN_LENGTHS)
    assert durations.tolist() == expected_durations.tolist()
    torch.testing.assert_close(compute_binarization_loss(scores, durations, torch.ones(1, 61)), expected_binarization)
    expected_loss = load_jets_module("loss")["ForwardSumLoss"]()(scores, TOKEN_LENGTHS, FRAME_LENGTHS)
    torch.testing.assert_close(
        Aligner(PAPER.aligner, 80, 30).compute_loss(scores, FRAME_LENGTHS, TOKEN_LENGTHS), expected_loss
    )


def test_gaussian_upsampling_matches_jets():
    torch.manual_seed(0)
    states, durations = torch.randn(1, 14, 8), torch.randint(1, 9, (1, 14))
    upsampled = upsample_gaussian(states, durations, durations > 0, int(durations.sum()), PAPER.decoder.spread)
    torch.testing.assert_close(
        upsampled, load_jets_module("length_regulator")["GaussianUpsampling"]()(states, durations)
    )
