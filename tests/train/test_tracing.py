"""No preset's forward or backward pass reads a tensor on the host, which would stall a GPU. No GPU is needed."""

import pytest
import torch
import torch.nn.functional as F
from accelerate.utils import send_to_device
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode
from torch.nn import Parameter

from joint.config import list_presets, load_config
from joint.data.lists import read_lists
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY
from joint.train.run import select_task_class

PRESETS = [pytest.param(name, marks=() if name == "tiny" else pytest.mark.slow) for name in list_presets()]


@pytest.fixture(autouse=True)
def replace_ctc_kernel(monkeypatch):
    """Torch's CTC kernels read the lengths on the host."""
    monkeypatch.setattr(F, "ctc_loss", lambda log_probs, *arguments, **options: -log_probs.mean())


@pytest.fixture(scope="module", params=PRESETS)
def training_step(request, tone_manifest, tmp_path_factory):
    """A preset's objective, a batch, and a step at which all of its losses are enabled."""
    config = load_config(request.param)
    overrides = [f"data.cache={tmp_path_factory.getbasetemp() / 'tracing'}", "data.batch_seconds=3"]
    overrides += ["data.crop_seconds=0.6"] * bool(config.data.crop_seconds)
    overrides += ["train.steps=1", "front_end.reuse=1"] * bool(config.front_end)
    overrides += ["train.weights.speaker_teacher=0"] * bool(config.model)  # Resemblyzer's LSTM needs a CUDA driver
    needs_init = config.train.synthesis_only if config.model else not config.vocoder
    init = SHIPPED_MODEL_DIRECTORY if needs_init else None
    config = load_config(request.param, overrides)
    utterances = read_lists([tone_manifest])[:2]
    task = select_task_class(config)(config, utterances, utterances, init, torch.device("cpu"))
    batch = task.batches[0]
    if encoder_cache := getattr(task.objective, "encoder_cache", None):
        batch = encoder_cache.add_features(batch)
    task.objective(batch, 10**6)  # fills cached properties
    objective = task.objective.train()
    # As submodules, the frozen networks get fake tensors too.
    teachers = [objective.teacher.encoder, objective.teacher.model.network] if config.front_end else []
    objective.frozen_networks = torch.nn.ModuleList([*teachers, *getattr(objective, "_frozen", ())])
    return objective, batch, 10**6


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.slow), "cuda"])
def test_step_traces_with_fake_tensors(training_step, device):
    objective, batch, step = training_step
    with FakeTensorMode(allow_non_fake_inputs=True):
        fakes = {name: Parameter(x.detach().to(device), x.requires_grad) for name, x in objective.named_parameters()}
        fakes |= {name: x.clone().to(device) for name, x in objective.named_buffers()}
        losses = torch.func.functional_call(objective, fakes, (send_to_device(batch, device), step))
        assert {loss.device.type for loss in losses.values()} == {device}
        if device == "cpu" or torch.cuda.is_available():  # autograd's engine needs a real context for CUDA streams
            sum(losses.values()).backward()
            assert any(x.grad is not None for x in fakes.values())
        with pytest.raises(DataDependentOutputException):
            sum(losses.values()).item()


@pytest.mark.slow
def test_step_compiles_without_a_graph_break(training_step):
    objective, batch, step = training_step
    torch.compiler.reset()
    losses = torch.compile(objective, fullgraph=True, backend="eager")(batch, step)
    sum(losses.values()).backward()
    assert all(loss.isfinite() for loss in losses.values())
