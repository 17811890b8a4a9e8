"""A report of the present program has all that a script could read from one of release 0.1."""

import json
import shutil

import pytest
from conftest import Program
from frozen_cases import FORMAT_1, SUBJECTS

OLD = json.loads((FORMAT_1 / "report.json").read_text())

# The keys of these objects depend on the draws, so only the types of their values are compared.
TABLES = {"coverage", "grid", "refusals", "not_run", "rejections"}

RUN = """run --subject gloo --subject libtorch --subject python:summing_engine.py --suite collectives --suite sharding
    --known known.json --seed 1 --cases 14""".split()


def prepare(folder):
    """Gives the run a known entry that is fixed and a saved failure, so that those lists are not empty."""
    shutil.copy(SUBJECTS / "summing_engine.py", folder)
    passing = {"suite": "collectives", "subject": "gloo", "backend": "gloo", "device": "cpu", "verdict": "mismatch"}
    passing |= {"trigger": ["gaps"], "case": {"operation": "all_reduce", "shape": [3]}}
    (folder / "known.json").write_text(json.dumps({"format": 1, "findings": [passing]}))
    failing = {"operation": "broadcast", "shape": [2], "layouts": [{"rank": 1, "strides": [2]}]}
    saved = passing | {"format": 1, "verdict": "corruption", "case": failing}
    (folder / "stridecheck-out").mkdir()
    (folder / "stridecheck-out/gloo-broadcast-corruption-00000000.json").write_text(json.dumps(saved))


def json_type(value):
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "number"
    return {dict: "object", list: "array", str: "string", type(None): "null"}[type(value)]


def typed_paths(value, path="report", in_table=False):
    """Yields the path and JSON type of the value and of all that it holds. All items of an array share a path."""
    yield path, json_type(value)
    if isinstance(value, list):
        for item in value:
            yield from typed_paths(item, f"{path}[]", in_table)
    # A finding's case has only the keys that differ from the defaults, and test_old_cases.py covers those keys.
    elif isinstance(value, dict) and not path.endswith(".case"):
        for key, item in value.items():
            yield from typed_paths(item, f"{path}.{'*' if in_table else key}", in_table or key in TABLES)


def topics(report):
    return {(run["suite"], label.split("/")[0]) for run in report["runs"] for label in run["coverage"]}


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    program = Program(tmp_path_factory.mktemp("report"))
    prepare(program.folder)
    status, report = program.report(*RUN)
    assert status == 1
    return report


def test_every_key_is_there_with_its_type(present):
    old, new = set(typed_paths(OLD)), set(typed_paths(present))
    assert old - new == set()
    old_paths = {path for path, _ in old}
    # JSON has no NaN, so a curve may hold null where the old ones hold only numbers.
    assert {(path, kind) for path, kind in new - old if path in old_paths and ".curves[]" not in path} == set()


@pytest.mark.parametrize("part", ["runs", "findings", "fixed"])
def test_each_item_has_every_key(present, part):
    for item in present[part]:
        assert OLD[part][0].keys() <= item.keys()


def test_every_coverage_topic_is_there(stridecheck):
    # Draws may change with the version, so this run has many more cases than the old one, to meet all that it met.
    run = "run --subject safe --subject libtorch --suite collectives --suite sharding --seed 1 --cases 100"
    _, report = stridecheck.report(*run.split())
    assert topics(OLD) - topics(report) == set()
