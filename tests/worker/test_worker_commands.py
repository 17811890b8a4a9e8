"""The commands that answer without a rank: `subjects`, `machine` and `meet`."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from conftest import SOURCE
from stridecheck.worker.catalogue import backend_for, find_row, read_row
from stridecheck.worker.meet import meet

WORKER = SOURCE / "harness/python/stridecheck/worker"


def ask(command, *python_flags, **variables):
    """The command's answer, and the modules that it imported."""
    arguments = [sys.executable, "-X", "importtime", *python_flags, WORKER, command]
    done = subprocess.run(arguments, env={**os.environ, **variables}, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_the_subjects_are_listed_without_importing_any():
    rows, imported = ask("subjects")
    assert "stridecheck.worker.catalogue" in imported
    assert not imported & {"torch", "deepspeed"}
    by_name = {row["name"]: row for row in rows}
    assert list(by_name) == sorted(by_name)
    assert by_name["nccl"] == {
        "name": "nccl",
        "description": "PyTorch's ProcessGroupNCCL, on GPUs",
        "package": "torch",
        "suites": ["collectives"],
        "device": "cuda",
        "default_model": "",
        "reads_config": False,
        "listed": True,
    }
    assert (by_name["deepspeed"]["package"], by_name["deepspeed"]["reads_config"]) == ("deepspeed", True)
    unlisted = [row["name"] for row in rows if not row["listed"]]
    assert unlisted == ["python:deepspeed.comm", "python:self-test", "python:torch.distributed"]


def test_a_row_replaces_the_backend_only_on_the_devices_that_it_names():
    assert [backend_for(find_row("fsdp2"), device) for device in ("cpu", "cuda")] == ["gloo", "cpu:gloo,cuda:nccl"]
    assert backend_for(None, "cuda") == "nccl"


@pytest.mark.parametrize("extra", ['"pakage": "x"', '"package": str(1)'])
def test_a_row_with_an_unknown_key_or_no_literal_is_refused(tmp_path, extra):
    (tmp_path / "mine.py").write_text(f'SUBJECT = {{"name": "a", "description": "b", "suites": [], {extra}}}\n')
    with pytest.raises(ValueError, match=r"mine\.py: SUBJECT must be a literal"):
        read_row(tmp_path / "mine.py")


def test_a_machine_whose_gpus_are_hidden_is_described_without_importing_torch():
    machine, imported = ask("machine", CUDA_VISIBLE_DEVICES="")
    assert "torch" not in imported
    assert (machine["torch"], machine["gpus"]) == (torch.__version__.partition("+")[0], [])
    assert "CUDA" in machine["why_no_gpu"]


def test_a_python_without_torch_says_how_to_get_it():
    machine, _ = ask("machine", "-S", PYTHONPATH="")
    assert (machine["torch"], machine["nccl"], machine["gpus"]) == ("", "", [])
    assert "-m pip install torch" in machine["why_no_gpu"]


def launch(port, index, count, **members):
    place = {"address": "127.0.0.1", "port": port, "index": index, "count": count}
    return {**place, "store_exists": True, "seconds": 30, "card": f"card {index}", **members}


def test_the_first_process_starts_the_store_and_gets_the_cards_in_order():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(meet, [launch(port, index, 3, store_exists=False) for index in range(3)]))
    assert answers == [{"cards": ["card 1", "card 2"]}, {"cards": []}, {"cards": []}]


def test_a_launchers_store_serves_several_meetings_and_names_who_is_missing():
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    abandoned = meet(launch(store.port, 1, 2, card="of a process that has ended", seconds=0.2))
    assert abandoned["awaited"] == "process 0"
    for card, order in (("first", (0, 1)), ("second", (1, 0))):
        with ThreadPoolExecutor(2) as pool:
            answers = pool.map(meet, [launch(store.port, index, 2, card=card) for index in order])
        assert dict(zip(order, answers, strict=True)) == {0: {"cards": [card]}, 1: {"cards": []}}
    late = meet(launch(store.port, 0, 2, seconds=1))
    assert late["awaited"] == "process 1"
    assert "timeout" in late["problem"]
