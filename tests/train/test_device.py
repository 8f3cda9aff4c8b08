"""The device of each rank."""

import torch

from joint.nn.device import select_rank_device


def test_rank_allocates_only_on_its_own_gpu(monkeypatch):
    devices, scalar = [], torch.zeros(1)
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", devices.append)
    monkeypatch.setattr(torch, "zeros", lambda size, device: devices.append(device) or scalar)
    for name in (None, "auto", "cuda"):
        assert select_rank_device(name) == torch.device("cuda:3")
    assert {*map(str, devices)} == {"cuda:3"} and select_rank_device("cpu").type == "cpu"
