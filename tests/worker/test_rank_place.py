"""What a rank is told of its place among hosts and GPUs. The GPUs here are made up."""

import os
from typing import Any

import pytest
import torch
import torch.distributed as dist
from stridecheck.worker import group, shared_folder
from stridecheck.worker.export.runtime.launch import choose_gpu


@pytest.fixture
def variables(monkeypatch: pytest.MonkeyPatch) -> dict[str, str]:
    """An empty environment in place of the real one."""
    empty: dict[str, str] = {}
    monkeypatch.setattr(os, "environ", empty)
    return empty


def test_a_rank_has_the_variables_that_torchrun_would_set(
    variables: dict[str, str], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(dist, "init_process_group", lambda *_, **__: None)
    monkeypatch.setattr(group, "warm_up", lambda _: None)
    monkeypatch.setattr(group, "configure_torch", lambda _: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    group.join_group({"rank": 4, "world": 5, "gpu": -1, "hosts": [0, 0, 0, 2, 2]}, "cpu", "gloo", dist.HashStore())
    del variables["PYTEST_CURRENT_TEST"]
    assert variables == {
        "RANK": "4",
        "WORLD_SIZE": "5",
        "LOCAL_RANK": "1",
        "LOCAL_WORLD_SIZE": "2",
        "GROUP_RANK": "1",
        "GROUP_WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "GLOO_SOCKET_IFNAME": "lo",
    }


def test_on_a_gpu_the_local_rank_is_that_gpu() -> None:
    assert group.launcher_variables({"rank": 2, "world": 3, "gpu": 0, "hosts": [0, 0, 0]})["LOCAL_RANK"] == "0"


@pytest.mark.parametrize(("backend", "devices"), [("nccl", [0]), ("cpu:gloo,cuda:nccl", [0]), ("gloo", None)])
def test_each_barrier_around_a_checkpoint_names_the_ranks_gpu(
    monkeypatch: pytest.MonkeyPatch, backend: str, devices: list[int] | None
) -> None:
    class Engine:
        def __init__(self, *_: Any) -> None: ...
        def save(self, folder: str) -> None: ...
        def load(self, folder: str) -> None: ...

    # Rank 1 has the first GPU of the second host, where NCCL would guess the second.
    named = []
    monkeypatch.setattr(dist, "get_rank", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(dist, "get_backend", lambda _: backend)
    monkeypatch.setattr(dist, "barrier", lambda _, device_ids=None: named.append(device_ids))
    engine = shared_folder.sharing_checkpoints(Engine, dist.HashStore(), [0, 1])(None, None, None)
    engine.save("absent")
    engine.load("absent")
    assert named == [devices] * 4


def test_a_scripts_ranks_that_share_a_gpu_choose_sockets_by_name(
    variables: dict[str, str], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    choose_gpu(1, processes=2)
    assert "NCCL_NET" not in variables
    choose_gpu(1, processes=3)
    assert variables["NCCL_NET"] == "Socket"
