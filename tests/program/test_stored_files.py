"""Files as people save them, files past the limits, and the failures that a run leaves for the next."""

import json

import pytest
from conftest import SOURCE

ENTRY = {
    **{"suite": "collectives", "subject": "gloo", "backend": "gloo", "device": "cpu"},
    **{"verdict": "mismatch", "trigger": ["permuted"]},
    "case": {
        **{"operation": "all_reduce", "dtype": "float16", "reduce_op": "max", "shape": [2, 5], "seed": 1000},
        "layouts": [{"rank": 0, "argument": "tensor", "strides": [1, 2]}],
    },
}


def as_typed(document, dtype):
    text = json.dumps(document, indent=2).replace("1000", "1e3").replace("float16", dtype)
    for name in "collectives gloo cpu mismatch permuted all_reduce max tensor".split():
        text = text.replace(f'"{name}"', f'"{name.upper()}"')
    return ("\ufeff// Ours.\n" + text.replace("{", "{ /* a note */", 1)).replace("\n", "\r\n").encode()


@pytest.mark.parametrize("dtype", ["fp16", "Half", "torch.float16"])
def test_a_file_as_typed_gives_what_a_clean_one_gives(stridecheck, dtype):
    def findings(document, *arguments):
        results = []
        for content in (json.dumps(document).encode(), as_typed(document, dtype)):
            (stridecheck.folder / "file.json").write_bytes(content)
            results.append(stridecheck.report(*arguments, "file.json")[1]["findings"])
        assert results[0] == results[1]
        return results[0]

    assert findings({"format": 1, **ENTRY}, "replay")[0]["trigger"] == ["permuted"]
    assert findings({"format": 1, "findings": [ENTRY]}, *"run --subject gloo --cases 0 --known".split())[0]["known"]


def case_with(**members):
    return json.dumps({"format": 1, **ENTRY, "case": {"operation": "all_gather", "shape": [2], **members}})


BAD = {
    'at case: unknown key "shpe"; did you mean "shape"': case_with(shpe=1),
    "at case.world: expected a whole number from 1 to 16": case_with(world="2"),
    "upgrade stridecheck": '{"format": 2}',
    "over 4 MiB": " " * 5_000_000,
    "nested deeper than 32": "[" * 1_000_000,
    "more than 250000 values": json.dumps([{}] * 900_000),
    "at most 8 dimensions": case_with(shape=[1] * 9),
    "spans more than": case_with(shape=[2**30], layouts=[{"rank": 0, "argument": "input", "strides": [2**36]}]),
    "and the limit is 1024": case_with(shape=[2**36], dtype="complex128", world=8),
    "million elements, and the limit is 64": json.dumps(
        {
            **{"format": 1, "suite": "sharding", "subject": "deepspeed"},
            "case": {"operation": "train", "layers": [{"parameters": [{"layout": {"shape": [2**22]}}]}] * 64},
        }
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_named_with_the_place_and_the_cause(stridecheck, message):
    (stridecheck.folder / "bad.json").write_text(BAD[message])
    done = stridecheck("replay", "bad.json")
    assert done.returncode == 2
    assert "bad.json" in done.stderr
    assert message in done.stderr


def test_saved_failures_go_first_until_they_are_known_or_fixed(stridecheck):
    def run(*arguments):
        status, report = stridecheck.report("run", "--subject", "python:mine.py", "--seed", 1, *arguments)
        return status, [f["case_file"] for f in report["findings"] if not f["known"]], report["runs"][0]

    faulty = (SOURCE / "examples/python/packed_collectives.py").read_text().partition("def all_reduce")[0]
    (stridecheck.folder / "mine.py").write_text(faulty)
    _, found, _ = run("--cases", 10, "--accept", "known.json")
    assert found
    (stridecheck.folder / "stridecheck-out/python_mine_py-broadcast-error-0123abcd.json").write_text("{")
    status, again, details = run("--cases", 0)
    assert (status, sorted(again), details["cases"]) == (1, sorted(found), 0)
    assert "0123abcd.json: not valid JSON" in details["notes"][-1]
    assert run("--cases", 0, "--no-saved")[1] == run("--cases", 0, "--known", "known.json")[1] == []

    (stridecheck.folder / "mine.py").write_text(
        "import torch, torch.distributed as dist\n"
        "def broadcast(tensor, src):\n"
        "    packed = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)\n"
        "    dist.broadcast(packed, src)\n"
        "    if dist.get_rank() != src:\n"
        "        tensor.copy_(packed)\n"
    )
    _, left, details = run("--cases", 0)
    assert (left, [saved["verdict"] for saved in details["saved"]]) == ([], ["match"] * len(found))
