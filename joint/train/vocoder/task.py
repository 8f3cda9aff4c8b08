"""Vocoder training on crops of recordings, with their ground-truth mels or a model's predicted ones."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from accelerate.utils import send_to_device
from msgspec.structs import replace
from torch import Tensor, nn

from joint.audio.noise_excitation import NOISE_PERIOD_SAMPLES, generate_noise_excitation
from joint.config import VocoderConfig
from joint.config.vocoder_training import VocoderRunConfig
from joint.data.batches import Batch
from joint.data.cache import Arrays, FeatureCache
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.models.weights import build_vocoder, load_child_modules, read_weights, save_weights
from joint.nn.mel import LogMel
from joint.storage.model_directory import DRAFT_DIRECTORY, VOCODER_WEIGHTS, VocoderInfo, read_vocoder_info, write_info
from joint.train.adversarial import compute_gan_losses, get_selection_score
from joint.train.crop_training import VALIDATION_BATCH_COUNT, build_crop_batches, compute_mean_losses
from joint.train.freezing import check_frozen_names, check_trainable, select_frozen_names
from joint.train.task import TrainingTask, ValidationResult
from joint.train.vocoder.bandwidth import extend_bandwidth
from joint.train.vocoder.predicted_mels import open_predicted_mel_cache
from joint.train.vocoder.targets import open_target_cache
from vocoder.discriminators import MultiScaleDiscriminator, PeriodDiscriminators, SpectrogramDiscriminators
from vocoder.generator import Vocoder
from vocoder.losses import FULL_BAND_RESOLUTIONS, SUB_BAND_RESOLUTIONS, compute_stft_loss, scale_resolutions
from vocoder.pqmf import BAND_COUNT

_DISCRIMINATOR_FACTORIES = {
    "waveform": lambda sample_rate: MultiScaleDiscriminator(),
    "spectrogram": SpectrogramDiscriminators,
    "periods": PeriodDiscriminators,
}
_MEL_LOSS_WINDOW_MS, _MEL_LOSS_HOP_MS = 32, 5
_EDGE_FRAMES = 2  # dropped at both ends of a crop, where the mel's window covers zero padding


class VocoderObjective(nn.Module):
    """The vocoder of `config` and its losses, which are computed at its sample rate."""

    noise_period: Tensor

    def __init__(self, config: VocoderRunConfig) -> None:
        super().__init__()
        self.config, sample_rate = config, config.vocoder.sample_rate
        self.vocoder, self.mel = build_vocoder(config.vocoder), LogMel(config.vocoder.mel)
        self.loss_mel = _build_loss_mel(config.vocoder)
        noise_period = torch.from_numpy(generate_noise_excitation(NOISE_PERIOD_SAMPLES))
        self.register_buffer("noise_period", noise_period, persistent=False)
        self.full_band_resolutions = scale_resolutions(FULL_BAND_RESOLUTIONS, sample_rate)
        self.sub_band_resolutions = scale_resolutions(SUB_BAND_RESOLUTIONS, sample_rate)
        if config.train.adversarial_after is not None:
            self.discriminators = _DISCRIMINATOR_FACTORIES[config.train.discriminators](sample_rate)

    def generate(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the generated and the target waveform [batch, samples] and MelGAN's sub-bands, without the edges."""
        mel = self.mel(batch["waveform"])
        target = batch["target" if "target" in batch else "waveform"].flatten(1).float()
        if "predicted" in batch:
            use_predicted = torch.rand_like(mel[:, :1, :1]) < self.config.data.predicted_probability
            mel = torch.where(use_predicted, batch["predicted"].float(), mel)
        uncorrected_count = int(self.config.train.uncorrected_ratio * len(target)) * self.training
        offset = torch.randint(NOISE_PERIOD_SAMPLES, ()).to(target.device, non_blocking=True)
        indices = (torch.arange(target.numel(), device=target.device) + offset) % NOISE_PERIOD_SAMPLES
        noise = self.noise_period[indices].view_as(target)
        generated, bands = self.vocoder(mel, batch["contour"], batch["f0"] > 0, noise, uncorrected_count)
        edge = _EDGE_FRAMES * self.config.vocoder.hop_length
        bands = None if bands is None else bands[..., edge // BAND_COUNT : -edge // BAND_COUNT]
        return generated[:, edge:-edge], target[:, edge:-edge], bands

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Return the weighted losses of `batch` at `step`. Eval mode omits GAN losses, which measure no quality."""
        weights = self.config.train.weights
        generated, target, bands = self.generate(batch)
        if bands is None:  # the shortest window would penalize pulses that are out of phase with the target's
            stft_loss = compute_stft_loss(generated, target, self.full_band_resolutions[:2])
        else:
            target_bands = self.vocoder.pqmf.analyze(target).flatten(0, 1)
            sub_band_loss = compute_stft_loss(bands.flatten(0, 1), target_bands, self.sub_band_resolutions)
            stft_loss = (compute_stft_loss(generated, target, self.full_band_resolutions) + sub_band_loss) / 2
        losses = {"stft": weights.stft * stft_loss}
        if weights.mel:
            losses["mel"] = weights.mel * (self.loss_mel(generated) - self.loss_mel(target)).abs().mean()
        if self.training and self.config.train.is_adversarial(step):
            for name, loss in compute_gan_losses(self.discriminators, generated, target).items():
                if weight := getattr(weights, name, 1.0):
                    losses[name] = weight * loss
        return losses


class VocoderTask(TrainingTask[VocoderRunConfig, VocoderObjective]):
    """Trains the vocoder of `config` on `train`, starting from the parts that the directory `init` has."""

    def setup_training(self) -> None:
        config, init = self.config, self.init
        init_info = read_vocoder_info(init) if init else VocoderInfo(config=config.vocoder)
        self.info = VocoderInfo(config=config.vocoder, steps=init_info.steps)
        self.objective = VocoderObjective(config)
        self.discriminators, vocoder = getattr(self.objective, "discriminators", None), self.objective.vocoder
        check_frozen_names(config.train.freeze, vocoder, ("source_filter", "melgan"))
        if init:
            weights, init_rate = read_weights(init / VOCODER_WEIGHTS), init_info.config.sample_rate
            if vocoder.source_filter and init_rate != config.vocoder.sample_rate:
                weights = extend_bandwidth(weights, init_rate, vocoder.source_filter)
            loaded = load_child_modules(vocoder, weights, init)
            for name in select_frozen_names(config.train.freeze, loaded):
                vocoder.get_submodule(name).requires_grad_(False)
            check_trainable(vocoder)
        self.batches, self.valid_batches = build_crop_batches(config, self.train_set, self.valid_set)
        if config.data.mels_from and not any(utterance.is_transcribed for utterance in self.train_set):
            raise JointError("data.mels_from: no training utterance has a transcript to predict its mel from")
        caches = [open_predicted_mel_cache(config, self.device)] if config.data.mels_from else []
        if config.vocoder.sample_rate != config.vocoder.mel.rate:
            caches.append(open_target_cache(Path(config.data.cache), config.vocoder))
        for batches in (self.batches, self.valid_batches):
            batches.load_frame_features = partial(_read_caches, caches)
            for cache in caches:
                cache.precompute(batches.utterances)

    def validate(self, objective: VocoderObjective, step: int) -> ValidationResult:
        """Score `objective` by its spectral losses, and generate the first validation crops."""
        torch.manual_seed(0)
        batches = [send_to_device(self.valid_batches[index], self.device) for index in range(VALIDATION_BATCH_COUNT)]
        metrics = compute_mean_losses(objective, batches, step)
        generated, target = (waveform[:4].reshape(1, -1) for waveform in objective.generate(batches[0])[:2])
        mels = torch.cat([objective.loss_mel(target), objective.loss_mel(generated)], 2)[0]
        images, audio = {"mel, generated above recorded": mels.cpu().numpy()}, {"generated": generated[0].cpu().numpy()}
        score = get_selection_score(self.config.train, step, sum(metrics.values()))
        return ValidationResult(score, metrics, images, audio, self.config.vocoder.sample_rate)

    def export(self, objective: VocoderObjective, step: int, output_directory: Path) -> None:
        """Write the vocoder to `output_directory`, and with `train.draft_share` also its source-filter part alone."""
        vocoder, info = objective.vocoder, replace(self.info, steps=self.info.steps + step)
        save_weights(output_directory / VOCODER_WEIGHTS, vocoder)
        write_info(output_directory, info)
        if self.config.train.uncorrected_ratio and vocoder.source_filter and vocoder.melgan:
            save_weights(output_directory / DRAFT_DIRECTORY / VOCODER_WEIGHTS, Vocoder(vocoder.source_filter, None))
            write_info(output_directory / DRAFT_DIRECTORY, replace(info, config=replace(info.config, melgan=None)))

    def get_exported_modules(self, objective: VocoderObjective) -> dict[str, nn.Module]:
        """Return the vocoder of `objective` by its file name."""
        return {VOCODER_WEIGHTS: objective.vocoder}


def _build_loss_mel(config: VocoderConfig) -> LogMel:
    """Return a short-window mel of the output, whose frequency range grows with `config.sample_rate`."""
    rate = config.sample_rate
    window, hop = _MEL_LOSS_WINDOW_MS * rate // 1000, _MEL_LOSS_HOP_MS * rate // 1000
    return LogMel(replace(config.mel, rate=rate, window=window, hop=hop, fmax=config.mel.fmax * rate / config.mel.rate))


def _read_caches(caches: Sequence[FeatureCache], utterance: Utterance) -> Arrays:
    return {name: array for cache in caches for name, array in cache[utterance].items()}
