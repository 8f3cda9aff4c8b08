"""Speed of a training step of `paper`, against the same model built from ESPnet's modules, in bf16 if it is fast."""

import argparse
import time
from tempfile import TemporaryDirectory

import torch
from espnet_paper import EspnetPaper  # imports `joint` before huggingface_hub

# isort: split
from accelerate.utils import send_to_device

from joint.config import SAMPLE_RATE, load_config
from joint.config.joint_training import JointRunConfig
from joint.data.lists import read_lists
from joint.nn.device import has_fast_bf16, select_device
from joint.train.joint.task import JointTask
from joint.train.optim import build_optimizers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--batches", type=int, default=10, help="run twice; the second pass is timed")
    parser.add_argument("--device")
    args = parser.parse_args()
    device = select_device(args.device)
    utterances = [u for u in read_lists([args.manifest]) if 2.5 < u.duration < 5]  # typical VCTK durations
    with TemporaryDirectory() as cache:
        config = load_config("paper", [f"data.cache={cache}"])
        assert isinstance(config, JointRunConfig)
        task = JointTask(config, utterances, utterances, None, device)
        batches = [send_to_device(task.batches[index], device) for index in range(args.batches)]
    audio_seconds, speeds = sum(int(batch["sample_lengths"].sum()) for batch in batches) / SAMPLE_RATE, []
    for name, model in (("joint", task.objective), ("ESPnet", EspnetPaper(task.info, len(task.data.speaker_indices)))):
        (optimizer,) = build_optimizers(model.to(device).train(), config.train)
        for _ in range(2):
            start = time.perf_counter()
            for batch in batches:
                with torch.autocast(device.type, torch.bfloat16, has_fast_bf16(device)):
                    loss = torch.stack([*model(batch, 0).values()]).sum()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                loss.item()  # synchronizes with the GPU
        speeds.append(audio_seconds / (time.perf_counter() - start))
        parameter_count = sum(parameter.numel() for parameter in model.parameters())
        print(f"training {name:<8} {parameter_count / 1e6:.0f}M parameters  {speeds[-1]:.1f} x real time")
    print(f"RATIO    training step {speeds[0] / speeds[1]:.2f}")


if __name__ == "__main__":
    main()
