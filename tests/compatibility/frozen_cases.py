"""Reads the stored cases of release 0.1, and writes them out as case files."""

import json
from dataclasses import dataclass
from pathlib import Path

from conftest import SOURCE

FORMAT_1 = Path(__file__).parent / "format-1"
SUBJECTS = Path(__file__).parent / "subjects"


@dataclass
class FrozenCase:
    origin: str
    verdicts: dict[str, str]
    file: dict

    @property
    def file_name(self):
        return self.origin.replace("/", "-") + ".json"

    def write(self, folder):
        (folder / self.file_name).write_text(json.dumps(self.file))
        return self.file_name

    def is_a_present_regression_case(self):
        """properties/regressions.cpp replays such a case on each run, so it need not be replayed here too."""
        present = SOURCE / "properties" / f"{self.origin}.json"
        if not self.origin.startswith("regressions/") or not present.exists():
            return False
        return json.loads(present.read_text()) == self.file


def read_cases(path):
    return [FrozenCase(**json.loads(line)) for line in path.read_text().splitlines()]


CASES = {path.stem: read_cases(path) for path in sorted((FORMAT_1 / "cases").glob("*.jsonl"))}


def cases_on(device, group):
    return [case for case in CASES[group] if device in case.verdicts]


def groups_on(device):
    return [group for group in CASES if cases_on(device, group)]
