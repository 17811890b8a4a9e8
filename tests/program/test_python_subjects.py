"""Subjects in Python: the worker, and what a user brings."""

import json
import shlex

import pytest
from conftest import SOURCE
from scripts import run_scripts

EXAMPLES = SOURCE / "examples/python"
PLANTED = f"python:{SOURCE}/tests/program/subjects/planted.py"


def training_case(folder, name, **members):
    case = {"operation": "train", "layers": [{}], **members}
    (folder / f"{name}.json").write_text(json.dumps({"format": 1, "suite": "loss-scaling", "case": case}))
    return f"{name}.json"


def test_plain_python_on_one_device_agrees_with_the_cpp_reference(stridecheck):
    subject = f"python:{SOURCE}/tests/program/subjects/one_device.py"
    status, report = stridecheck.report("run", "--subject", subject, "--cases", 50, "--seed", 1)
    assert (status, report["findings"]) == (0, [])
    assert report["verdicts"]["match"] >= 0.9 * report["cases"]


def test_terms_that_cancel_in_attentions_gradient_or_a_16_bit_loss_give_no_alarm(stridecheck):
    members = {"layers": [{"kind": "attention"}], "seed": 1134559012, "tokens": 4, "vocabulary": 1, "width": 3}
    keys = training_case(stridecheck.folder, "keys", **members, steps=[{}, {}], resume={"world_before": 1})
    probe = {"parameters": [{"layout": {"shape": [2]}}]}
    members = {"layers": [probe, {**probe, "tied_to": 0}], "seed": 795248609, "learning_rate": 0.01}
    loss = training_case(stridecheck.folder, "loss", **members, dtype="bfloat16", steps=[{}, {"micro_batches": 3}])
    subject = f"python:{SOURCE}/tests/program/subjects/one_device.py"
    assert stridecheck("replay", keys, "--subject", "ddp").returncode == 0
    assert stridecheck("replay", loss, "--subject", subject).returncode == 0


def test_the_example_adapter_passes(stridecheck):
    status, report = stridecheck.report("run", "--subject", f"python:{EXAMPLES}/engine.py", "--cases", 20, "--seed", 1)
    assert (status, report["cases"]) == (0, 80)


def test_a_module_is_tested_in_the_functions_that_it_has(stridecheck):
    stridecheck.environment["PYTHONPATH"] = str(EXAMPLES)
    status, report = stridecheck.report("run", "--subject", "python:packed_collectives", "--cases", 60, "--seed", 1)
    assert status == 1
    assert {key for key in report["runs"][0]["coverage"] if key.startswith("operations/")} == {
        "operations/broadcast",
        "operations/all_reduce",
    }
    finding = next(f for f in report["findings"] if f["trigger"] == ["gaps"])
    assert (finding["verdict"], finding["elements"]) == ("mismatch", 2)
    assert stridecheck(*shlex.split(finding["replay"])[1:]).returncode == 1


def test_a_modules_keywords_are_tested_if_it_lists_them(stridecheck):
    module = (
        "import torch.distributed as dist\n"
        "def broadcast(tensor, src, group=None, async_op=False):\n"
        "    packed = tensor.clone()\n"
        "    work = dist.broadcast(packed, group=group, async_op=async_op, group_src=src % 2)\n"
        "    tensor.copy_(packed)\n"
        "    return work\n"
    )
    (stridecheck.folder / "silent.py").write_text(module)
    (stridecheck.folder / "listed.py").write_text(module + "KEYWORDS = ['group', 'async_op']\n")
    # The copy comes before the wait, and a global rank is taken for one within the group.
    cases = {
        "early": {"sequence": {"mode": "asynchronous"}, "shape": [500_000]},
        "global": {"outsiders": [0], "root": 1, "shape": [1]},
        "plain": {"outsiders": [2], "root": 1, "shape": [1]},
    }
    for name, members in cases.items():
        case = {"operation": "broadcast", **members}
        stored = {"format": 1, "suite": "collectives", "flaky": name == "early", "case": case}
        (stridecheck.folder / f"{name}.json").write_text(json.dumps(stored))
    _, report = stridecheck.report("replay", *(f"{name}.json" for name in cases), "--subject", "python:listed.py")
    assert [case["verdict"] for case in report["runs"][0]["replays"]] == ["mismatch", "corruption", "match"]
    assert "has sub_group" in stridecheck("replay", "plain.json", "--subject", "python:silent.py").stderr


def test_sub_groups_and_sequences_run_in_python_and_in_its_scripts(stridecheck):
    others = [{"operation": "reduce", "size": 3}, {"operation": "all_gather"}]
    sequences = {
        "scatter": {"mode": "asynchronous", "before": others, "waits": "staggered"},
        "all_reduce": {"mode": "coalesced", "after": [{"size": 2}]},
        "reduce_scatter_tensor": {"mode": "coalesced"},
    }
    for operation, sequence in sequences.items():
        case = {"operation": operation, "shape": [2], "outsiders": [0], "sequence": sequence}
        (stridecheck.folder / f"{operation}.json").write_text(
            json.dumps({"format": 1, "suite": "collectives", "case": case})
        )
    case = {**case, "operation": "scatter", "sequence": sequences["scatter"]}
    case["layouts"] = [{"rank": 1, "argument": "output", "strides": [2]}]
    (stridecheck.folder / "gaps.json").write_text(json.dumps({"format": 1, "suite": "collectives", "case": case}))
    names = [*sequences, "gaps"]
    arguments = (*(f"{name}.json" for name in names), "--subject", "python:torch.distributed")
    _, report = stridecheck.report("replay", *arguments)
    assert [case["verdict"] for case in report["runs"][0]["replays"]] == ["match"] * 3 + ["corruption"]
    assert report["findings"][0]["rank"] == 2
    assert stridecheck("export", *arguments, "--out", ".").returncode == 0
    statuses, outputs = run_scripts([stridecheck.folder / f"{name}.py" for name in names])
    assert statuses == [0, 0, 0, 1], outputs
    assert "WRONG: rank 2" in outputs[-1]


def test_planted_faults_get_their_verdicts_and_the_run_goes_on(stridecheck):
    faults = {"illegal_access": "crash", "scaled_twice": "mismatch", "hang": "hang", "chatter": "match"}
    files = [training_case(stridecheck.folder, f, scaling={"initial": 4}, engine={"fault": f}) for f in faults]
    done = stridecheck("replay", *files, "--subject", PLANTED, "--deadline", 2, "--json", "report.json")
    report = json.loads((stridecheck.folder / "report.json").read_text())
    assert [case["verdict"] for case in report["runs"][0]["replays"]] == list(faults.values())
    assert [finding["rank"] for finding in report["findings"]] == [1, 0, 1]
    assert "about to read address 0" in report["findings"][0]["output"]
    assert "noise" not in done.stdout + done.stderr
    assert not list(stridecheck.folder.glob("stridecheck-??????"))


def test_a_failure_that_fresh_ranks_do_not_show_replays_with_its_history(stridecheck):
    stridecheck.environment["PLANTED"] = "third_engine"
    status, report = stridecheck.report("run", "--subject", PLANTED, "--suite", "sharding", "--cases", 8, "--seed", 1)
    [finding] = report["findings"]
    assert (status, finding["trigger"], finding["flaky"]) == (1, ["history"], False)
    assert sum(earlier["times"] for earlier in finding["history"]) == 2
    assert report["verdicts"]["mismatch"] == report["runs"][0]["unconfirmed"] > 0
    assert stridecheck(*shlex.split(finding["replay"])[1:]).returncode == 1
    assert "needs earlier cases" in stridecheck("export", finding["case_file"], "--subject", "ddp").stderr


def test_ranks_last_through_refused_and_invalid_cases_and_a_newer_name_is_tested(stridecheck):
    (stridecheck.folder / "wears_out.py").write_text(
        "import itertools, torch, torch.distributed as dist\n"
        "calls = itertools.count(1)\n"
        "def all_gather_single(output, piece):\n"
        "    pieces = [torch.empty(piece.shape, dtype=piece.dtype) for _ in range(dist.get_world_size())]\n"
        "    dist.all_gather(pieces, torch.empty_like(pieces[0]).copy_(piece))\n"
        "    if next(calls) < 280:\n"
        "        output.copy_(torch.stack(pieces).view(output.shape))\n"
    )
    status, report = stridecheck.report("run", *"--subject python:wears_out.py --cases 400 --seed 1".split())
    [finding] = report["findings"]
    assert (status, finding["operation"], finding["history"][0]["times"]) == (1, "all_gather_into_tensor", 279)
    assert report["verdicts"]["refused"] > 0


def test_a_fault_in_our_own_python_model_exits_2(stridecheck):
    stridecheck.environment["PLANTED"] = "our_own"
    done = stridecheck("replay", training_case(stridecheck.folder, "plain"), "--subject", PLANTED)
    assert done.returncode == 2
    assert "the fault is stridecheck's" in done.stderr


def test_a_fault_is_listed_once_however_many_suites_meet_it(stridecheck):
    stridecheck.environment["PLANTED"] = "one_percent"
    options = "--suite sharding --suite offload --cases 3 --seed 1"
    status, report = stridecheck.report("run", "--subject", PLANTED, *options.split())
    assert (status, [finding["suite"] for finding in report["findings"]]) == (1, ["sharding"])
    assert report["runs"][1]["repeats"] > 0


def test_a_known_fault_is_replayed_once_even_if_the_first_suite_draws_nothing(stridecheck):
    _, report = stridecheck.report("run", *"--subject ddp --suite sharding --suite offload --cases 0".split())
    entries = json.loads((SOURCE / "properties/known/ddp.json").read_text())["findings"]
    triggers = sorted(entry["trigger"] for entry in entries if entry["device"] == "cpu")
    assert sorted(finding["trigger"] for finding in report["findings"]) == triggers
    assert {finding["suite"] for finding in report["findings"]} == {"sharding"}


def test_a_gradient_one_percent_off_is_found_in_a_users_model(stridecheck):
    stridecheck.environment["PLANTED"] = "one_percent"
    (stridecheck.folder / "net.py").write_text(
        "import torch\n"
        "def build():\n"
        "    net = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1))\n"
        "    return net, torch.randn(5, 3), lambda net, x: net(x).square().mean()\n"
    )
    status, report = stridecheck.report(
        "run", "--subject", PLANTED, "--model", "net.py:build", "--cases", 4, "--seed", 1
    )
    assert status == 1
    finding = report["findings"][0]
    assert (finding["suite"], finding["verdict"]) == ("model", "mismatch")
    assert "0.weight" in finding["summary"]
    assert "needs --model" in stridecheck("replay", finding["case_file"], "--subject", PLANTED).stderr
    assert stridecheck("replay", finding["case_file"], "--subject", "ddp", "--model", "net.py:build").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--subject python:no_such_package", "-m pip install no_such_package"),
        ("--subject python:json", "no class Engine"),
        ("--subject ddp --python /no/such/python", "name another with --python"),
        ("--subject mine.py", "python:mine.py"),
        ("--model net.py:build", "add --subject"),
        ("--subject tensor-parallel --config ds_config.json", "add --subject accelerate or ddp or deepspeed"),
        ("--subject ddp --model net.py:build --reference both", "per-rank"),
    ],
)
def test_what_cannot_be_run_exits_2_with_the_remedy(stridecheck, arguments, message):
    done = stridecheck("run", *arguments.split())
    assert done.returncode == 2
    assert message in done.stderr
    assert not list(stridecheck.folder.iterdir())


def test_wrong_values_under_a_trainers_usual_keys_fail_and_right_ones_pass(stridecheck):
    verdicts = {"mean": "match", "last": "match", "mean_of_ranks": "match"}
    verdicts |= {"wrong_loss": "mismatch", "wrong_norm": "mismatch"}
    members = {"layers": [{"kind": "linear"}], "width": 3, "accumulation": 3, "steps": [{}, {}]}
    files = [training_case(stridecheck.folder, way, **members, engine={"report": way}) for way in verdicts]
    subject = f"python:{SOURCE}/tests/program/subjects/own_keys.py"
    done = stridecheck("replay", *files, "--subject", subject, "--json", "report.json", "--html", "report.html")
    (run,) = json.loads((stridecheck.folder / "report.json").read_text())["runs"]
    assert [case["verdict"] for case in run["replays"]] == list(verdicts.values())
    assert len(run["warnings"]) == 3
    for warning in ('"loss". Name it "losses"', '"grad_norm". Name it "gradient_norm"', "Name it all_reduce"):
        assert warning in done.stdout
    assert "Name it all_reduce" in (stridecheck.folder / "report.html").read_text()
