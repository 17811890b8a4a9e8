"""What one rank does with a plan, and how it describes its subject and reports an error."""

import ctypes
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from conftest import SOURCE
from plans import training_plan
from stridecheck.worker.catalogue import find_row
from stridecheck.worker.describe import describe
from stridecheck.worker.errors import error_payload
from stridecheck.worker.model import make_model
from stridecheck.worker.one_device import on_one_device
from stridecheck.worker.plan import Plan
from stridecheck.worker.rank import report as report_error
from stridecheck.worker.snapshots import observe, one_device_as_rank
from stridecheck.worker.subject import Subject
from stridecheck.worker.subjects import gloo
from stridecheck.worker.training import on_ranks


@pytest.fixture
def group_of_one(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def weights_on_one_device(members):
    return [report["weights"][0].item() for report in on_one_device(Plan.read(members), make_model)]


def test_a_plan_without_the_optional_keys_is_plain_data_parallelism():
    plan = Plan.read(training_plan([[3, 5], [1]]))
    assert (plan.worlds, plan.data_indices, plan.mesh) == ([2, 1], [0, 1], {"dp": 2})
    assert plan.rate_factors == [1, 1, 1]


def test_one_device_follows_the_rate_factors_and_a_skipped_step_uses_none():
    scaling = {"initial": 4, "dynamic": True, "growth_window": 100, "hysteresis": 1, "minimum": 1}
    members = training_plan([[8], [float("inf")], [8]], scaling=scaling, rate_factors=[0.5, 0.25, 100])
    assert weights_on_one_device(members) == [1, -3, -3, -5]


def test_ranks_with_the_same_data_index_count_once():
    members = training_plan([[3, 5]], world=4, worlds=[4], data_indices=[0, 0, 1, 1], mesh={"dp": 2, "tp": 2})
    assert weights_on_one_device(members) == [1, -3]
    losses = [list(one_device_as_rank(Plan.read(members), make_model, rank))[1]["losses"] for rank in range(4)]
    assert losses == [[3], [3], [5], [5]]


@pytest.mark.usefixtures("group_of_one")
def test_an_engine_gets_the_batches_of_its_data_index_and_its_placements_are_noted():
    placements = [{"tp": {"kind": "sharded", "dim": 0}}]

    class Engine:
        def __init__(self, model, plan, group):
            self.model = model

        def step(self, batches):
            return {"losses": [self.model(batch).item() for batch in batches]}

        def weights(self):
            return self.model.places()

        def placements(self):
            return placements

    plan = Plan.read(training_plan([[3, 5]], data_indices=[1, 0]))
    notes = observe(on_ranks(plan, make_model, Engine, "")).notes
    assert (notes["steps"]["1"]["losses"], notes["placements"]["1"]) == ([5], placements)


@pytest.mark.usefixtures("group_of_one")
def test_only_a_backend_itself_is_described_as_one():
    backend = describe(Subject(gloo, find_row("gloo")), {"device": "cpu"})
    own = describe(
        Subject(SimpleNamespace(__name__="own", all_reduce=dist.all_reduce, COLLECTIVES=dist)), {"device": "cpu"}
    )
    assert (backend["is_backend"], len(backend["collectives"])) == (True, 12)
    assert (own["is_backend"], own["collectives"]) == (False, ["all_reduce"])
    if torch.__version__ >= "2.13":
        assert backend["backend_has"] == {"all_to_all": True, "float8": True}


def test_an_error_is_signed_with_its_type_and_the_innermost_frame():
    def inner():
        raise KeyError("lost")

    with pytest.raises(KeyError) as caught:
        inner()
    line = inner.__code__.co_firstlineno + 1
    text, signature = error_payload(caught.value).decode().split("\0")
    assert (text, signature) == ("KeyError: 'lost'", f"KeyError at test_rank_requests.py:{line} in inner")


@pytest.mark.parametrize("is_open", [True, False])
def test_a_rank_says_in_the_drivers_words_that_an_error_has_left_a_group_of_nccl_calls_open(
    monkeypatch, capsys, is_open
):
    nccl = SimpleNamespace(ncclGroupEnd=lambda: 0 if is_open else 5)
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: nccl)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(query=lambda: True))
    with pytest.raises(TypeError) as caught:
        raise TypeError("no int16")
    report_error(SimpleNamespace(send=lambda *_: None), caught.value)
    printed = capsys.readouterr().out
    header = (SOURCE / "include/stridecheck/ranks/open_nccl_group.hpp").read_text()
    assert (json.dumps(printed) in header) if is_open else (printed == "")


def test_two_errors_from_one_call_into_cpp_have_two_signatures_whatever_their_sizes():
    def signature(*shape):
        with pytest.raises(RuntimeError) as caught:
            torch.ones(6).view(shape)
        return error_payload(caught.value).decode().split("\0")[1]

    assert signature(4) == signature(5)
    assert signature(4) != signature(-1, -1)


def test_the_reference_process_imports_the_users_model_and_no_subject(tmp_path):
    (tmp_path / "net.py").write_text("def build(): pass\n")
    settings = {"subject": "", "role": "reference", "device": "cpu", "model": f"{tmp_path}/net.py:build"}
    code = (
        "import json, sys\n"
        "from stridecheck.worker.subject import load_subject\n"
        "from stridecheck.worker.torch_settings import configure_torch\n"
        f"assert load_subject({settings}).build_own_model.__name__ == 'build'\n"
        "configure_torch('cpu')\n"
        "print(json.dumps(list(sys.modules)))\n"
    )
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=SOURCE / "harness/python"))
    assert "stridecheck.worker.reference" in modules
    assert not {"torch._dynamo", "deepspeed", "stridecheck.worker.subjects"} & set(modules)
