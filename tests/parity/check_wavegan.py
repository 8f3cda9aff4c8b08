"""Given the same weights, the published MelGAN matches parallel_wavegan's. Run by `make parity`."""

import pytest
import scipy.signal
import torch

from joint.config import load_config
from joint.models.weights import build_vocoder
from vocoder.discriminators import MultiScaleDiscriminator
from vocoder.losses import FULL_BAND_RESOLUTIONS, SUB_BAND_RESOLUTIONS, compute_adversarial_losses, compute_stft_loss
from vocoder.pqmf import PQMF

scipy.signal.kaiser = scipy.signal.windows.kaiser  # parallel_wavegan imports it from its former location
from parallel_wavegan import layers, losses, models  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def list_convs(*modules):
    return [
        child for module in modules for child in module.modules() if isinstance(child, torch.nn.modules.conv._ConvNd)
    ]


def copy_weights(source_convs, reference):
    torch.manual_seed(0)
    for source, target in zip(source_convs, list_convs(reference), strict=True):
        source.parametrizations.weight.original0.data.uniform_(0.8, 1.2)
        target.weight.data, target.bias.data = source.weight.data, source.bias.data
    return reference


def test_pqmf_matches_reference():
    waveform, bands = torch.randn(2, 4_000), torch.randn(2, 4, 1_000)
    torch.testing.assert_close(PQMF().analyze(waveform), layers.PQMF().analysis(waveform[:, None]))
    torch.testing.assert_close(PQMF().synthesize(bands), layers.PQMF().synthesis(bands)[:, 0])


@torch.no_grad()
def test_generator_matches_reference():
    module, mel = build_vocoder(load_config("melgan").vocoder).melgan, torch.randn(2, 30, 80)
    stages = [part for stage in zip(module.upsamplers, module.stacks, strict=True) for part in stage]
    reference = models.MelGANGenerator(80, 4, channels=384, upsample_scales=[5, 4, 4], stacks=4, use_weight_norm=False)
    expected = copy_weights(list_convs(module.input, *stages, module.output), reference)(mel.mT)
    assert expected.std(2).min() > 0.01
    torch.testing.assert_close(module(mel), expected)


@torch.no_grad()
def test_discriminators_and_losses_match_reference():
    module, (fake, real) = MultiScaleDiscriminator(), torch.randn(2, 2, 8_000)
    reference = models.MelGANMultiScaleDiscriminator(
        max_downsample_channels=512, downsample_scales=[4, 4, 4], use_weight_norm=False
    )
    on_fake, on_real = map(copy_weights(list_convs(module), reference), (fake[:, None], real[:, None]))
    torch.testing.assert_close(module(fake).scores, [scale[-1] for scale in on_fake])
    expected = (
        losses.GeneratorAdversarialLoss()(on_fake),
        sum(losses.DiscriminatorAdversarialLoss()(on_fake, on_real)),
    )
    torch.testing.assert_close(compute_adversarial_losses(module, fake, real)[:2], expected)


@pytest.mark.parametrize("resolutions", [FULL_BAND_RESOLUTIONS, SUB_BAND_RESOLUTIONS])
def test_stft_losses_match_reference(resolutions):
    fake, real = torch.randn(2, 2, 8_000)
    reference = losses.MultiResolutionSTFTLoss(*zip(*resolutions, strict=True))
    torch.testing.assert_close(compute_stft_loss(fake, real, resolutions), sum(reference(fake, real)))
