"""The log-mel and the speech encoder, against each other and against reference implementations."""

import librosa
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from joint import JointError
from joint.audio.level import SPEECH_RMS
from joint.config import MelConfig, SpeechEncoderConfig, load_config
from joint.models.encoders.conv_feature_extractor import ConvFeatureExtractor
from joint.models.encoders.speech_encoder import SpeechEncoder
from joint.nn.mel import LogMel, build_mel_filters


@given(st.integers(320, 20_000))
def test_conv_extractor_and_mel_have_hop_length_320(sample_count):
    waveform = torch.randn(1, sample_count)
    assert ConvFeatureExtractor(8)(waveform, torch.tensor([sample_count])).shape[1] == sample_count // 320
    assert LogMel(MelConfig())(waveform).shape[1] == sample_count // 320


def test_impulse_is_centered_on_same_frame_in_mel_and_conv_extractor():
    waveform = torch.zeros(1, 16_000)
    waveform[0, 20 * 320 + 160] = 1
    energy = LogMel(MelConfig())(waveform)[0].exp().sum(1)
    assert energy.argmax() == 20
    assert energy[19].item() == pytest.approx(energy[21].item(), rel=1e-3)

    convs = ConvFeatureExtractor(16, norm="layer")  # layer norm has no statistics over time, so the response is local

    def get_nonzero_frames(sample):
        impulse = torch.zeros(1, 16_000)
        impulse[0, sample] = 1
        return convs(impulse, torch.tensor([16_000]))[0].abs().sum(1).nonzero()[:, 0].tolist()

    center = 20 * 320 + 160
    assert get_nonzero_frames(center) == [20]
    assert 20 in get_nonzero_frames(center - 200) and 20 in get_nonzero_frames(center + 199)
    assert get_nonzero_frames(center - 201) == [19] and get_nonzero_frames(center + 200) == [21]


@pytest.mark.parametrize("norm", ["group", "layer"])
def test_conv_extractor_has_the_same_output_and_gradients_in_training_and_evaluation(norm):
    torch.manual_seed(0)
    convs, waveform, results = ConvFeatureExtractor(8, norm, bias=norm == "layer"), torch.randn(2, 3000), []
    for is_training in (True, False):
        output = convs.train(is_training)(waveform, torch.tensor([3000, 1700]))
        results.append((output, torch.autograd.grad(output.square().mean(), [*convs.parameters()])))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("config", [MelConfig(), MelConfig(window=512, bins=40, fmin=80, fmax=7600)])
def test_mel_filters_match_librosa(config):
    expected = librosa.filters.mel(
        sr=16_000, n_fft=config.window, n_mels=config.bins, fmin=config.fmin, fmax=config.fmax
    )
    np.testing.assert_allclose(build_mel_filters(config), expected, atol=1e-7)


SMALL_CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "conv_dim": [16] * 7,
}


@pytest.mark.parametrize(
    "config",
    [
        transformers.Wav2Vec2Config(**SMALL_CONFIG),
        transformers.Wav2Vec2Config(
            **SMALL_CONFIG, feat_extract_norm="layer", conv_bias=True, do_stable_layer_norm=True
        ),
        transformers.HubertConfig(**SMALL_CONFIG),
    ],
    ids=["wav2vec2", "wav2vec2 with layer norms", "hubert"],
)
@torch.no_grad()
def test_padded_batch_matches_unpadded_transformers_output(config, tmp_path):
    torch.manual_seed(0)
    reference = transformers.AutoModel.from_config(config).eval()
    reference.save_pretrained(tmp_path)
    encoder = SpeechEncoder(SpeechEncoderConfig(checkpoint=str(tmp_path), channels=32, layers=(1, 2))).eval()
    waveform, sample_lengths = SPEECH_RMS * torch.randn(2, 16_000), torch.tensor([16_000, 7_000])
    waveform[1, 7_000:] = 0
    unpadded = torch.nn.functional.pad(waveform[1:, :7_000] / SPEECH_RMS, (40, 40))
    states = reference(unpadded, output_hidden_states=True).hidden_states
    torch.testing.assert_close(
        encoder(waveform, sample_lengths).features[1:, :21], torch.cat(states[1:3], 2), atol=1e-4, rtol=0
    )

    convs = SpeechEncoder(SpeechEncoderConfig(checkpoint=str(tmp_path), channels=16, frozen=True))
    torch.testing.assert_close(
        convs(waveform, sample_lengths).features[1:, :21], reference.feature_extractor(unpadded).mT, atol=1e-4, rtol=0
    )
    assert not any(parameter.requires_grad for parameter in convs.parameters())
    with pytest.raises(JointError, match="gives 32 channels"):
        SpeechEncoder(SpeechEncoderConfig(checkpoint=str(tmp_path), layers=(1,)))


@torch.no_grad()
def test_pretrained_encoder_is_padding_invariant(sentence):
    encoder = SpeechEncoder(load_config("base").model.speech).eval()
    waveform = torch.from_numpy(sentence.audio.samples[:24_000]).repeat(2, 1)
    waveform[1, 15_000:] = 0
    lengths = torch.tensor([24_000, 15_000])

    def compute_padding_error(encode, waveform):
        return (encode(waveform, lengths)[1, :46] - encode(waveform[1:, :15_000], lengths[1:])[0]).abs().max()

    assert compute_padding_error(encoder.convs, waveform) < 1e-5
    # Twelve layers amplify float32 rounding to 2e-4. The float64 check rules out leakage from the padding.
    encoder.ctc_head = None
    assert compute_padding_error(lambda *inputs: encoder(*inputs).features, waveform) < 1e-3
    assert compute_padding_error(lambda *inputs: encoder.double()(*inputs).features, waveform.double()) < 1e-4
