"""A known list that release 0.1 wrote still excuses its faults, and can still be extended."""

import json
import shutil

import pytest
from frozen_cases import FORMAT_1

ENTRIES = json.loads((FORMAT_1 / "known.json").read_text())["findings"]
OLD_FAULTS = {(entry["case"]["operation"], entry["verdict"], tuple(entry["trigger"])) for entry in ENTRIES}


def known_faults(report):
    return {
        (each["operation"], each["verdict"], tuple(each["trigger"])) for each in report["findings"] if each["known"]
    }


def run_gloo(stridecheck, *arguments):
    status, report = stridecheck.report("run", "--subject", "gloo", "--known", "known.json", "--no-saved", *arguments)
    libtorch = report["machine"]["libtorch"]
    if not OLD_FAULTS <= known_faults(report) and not libtorch.startswith("2.13."):
        pytest.skip(f"the list is for PyTorch 2.13, and {libtorch} lacks {OLD_FAULTS - known_faults(report)}")
    return status, report


@pytest.fixture
def known_list(stridecheck):
    return shutil.copy(FORMAT_1 / "known.json", stridecheck.folder / "known.json")


def test_every_entry_is_reported_as_known(stridecheck, known_list):
    _, report = run_gloo(stridecheck, "--cases", 1, "--seed", 1)
    assert known_faults(report) == OLD_FAULTS
    assert report["fixed"] == []


def test_accept_extends_the_list_and_loses_no_entry(stridecheck, known_list):
    status, _ = run_gloo(stridecheck, "--cases", 60, "--seed", 1, "--accept", "known.json")
    assert status == 1
    extended = json.loads(known_list.read_text())["findings"]
    assert len(extended) > len(ENTRIES)
    for old in ENTRIES:
        # A later program may add keys to an entry, but it must neither drop the entry nor write it again.
        same = [new for new in extended if (new["case"], new["verdict"]) == (old["case"], old["verdict"])]
        assert len(same) == 1
        assert old.items() <= same[0].items()

    _, report = run_gloo(stridecheck, "--cases", 1, "--seed", 1)
    assert known_faults(report) > OLD_FAULTS
