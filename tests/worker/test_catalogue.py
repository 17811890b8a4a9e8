"""The catalogue of causes agrees with the case files, the known lists and the manual."""

import json
import subprocess
import sys

from conftest import SOURCE

PROPERTIES = SOURCE / "properties"
SECTIONS = json.loads((PROPERTIES / "causes.json").read_text())["sections"]
CAUSES = [cause for section in SECTIONS for cause in section["causes"]]


def test_each_case_file_shows_one_cause():
    listed = sorted(name for cause in CAUSES for name in cause["cases"])
    assert listed == sorted(file.stem for file in (PROPERTIES / "findings").glob("*.json"))


def test_the_known_lists_and_the_signs_point_to_every_cause_and_to_no_other():
    entries = [
        entry for file in (PROPERTIES / "known").glob("*.json") for entry in json.loads(file.read_text())["findings"]
    ]
    with_signs = {cause["id"] for cause in CAUSES if "signs" in cause}
    assert {entry["cause"] for entry in entries if "cause" in entry} | with_signs == {cause["id"] for cause in CAUSES}
    assert {cause["kind"] for cause in CAUSES} == {"defect", "stated limit"}


def test_the_manual_is_up_to_date():
    done = subprocess.run([sys.executable, SOURCE / "ci/catalogue.py", "--check"], capture_output=True, check=False)
    assert done.returncode == 0, done.stdout
