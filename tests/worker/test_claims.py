"""ci/findings counts a fault as shown only on the evidence that its case file claims."""

import json
import subprocess
import sys

import pytest
from conftest import SOURCE

WRONG = "ok: rank 0, x: got 1, expected 1\nWRONG: rank 1, x: got 2, expected 1\n"


@pytest.mark.parametrize(
    ("claim", "status", "log", "is_shown"),
    [
        ({"verdict": "mismatch"}, 1, WRONG, True),
        ({"verdict": "mismatch"}, 0, "ok: rank 0", False),
        ({"verdict": "mismatch"}, 1, "ModuleNotFoundError: No module named 'deepspeed'", False),
        ({"verdict": "accepted"}, 1, WRONG, False),
        ({"verdict": "error", "note": "KeyError: 'betas'"}, 1, "KeyError: 'betas'", True),
        ({"verdict": "error", "note": "KeyError: 'betas'"}, 1, "KeyError: 'lr'", False),
        ({"verdict": "error"}, 1, "KeyError: 'betas'", False),
    ],
)
def test_a_claim_needs_its_own_evidence(tmp_path, claim, status, log, is_shown):
    (tmp_path / "fault.json").write_text(json.dumps(claim))
    (tmp_path / "fault.status").write_text(f"{status}\n")
    (tmp_path / "fault.log").write_text(log)
    command = [sys.executable, SOURCE / "ci/check_claims.py", tmp_path, tmp_path / "fault.json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.startswith("shown")) == (0 if is_shown else 1, is_shown)


def test_each_listed_error_and_crash_says_what_it_prints():
    cases = {file.name: json.loads(file.read_text()) for file in (SOURCE / "properties/findings").glob("*.json")}
    loud = {name: case for name, case in cases.items() if case["verdict"] in ("error", "crash")}
    assert loud
    assert [name for name, case in loud.items() if "note" not in case] == []
