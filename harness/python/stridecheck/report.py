"""What a check gives back, and what it raises."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Finding:
    """One fault, with the smallest case that shows it. Each member is the key of that name in the JSON report."""

    verdict: str
    operation: str
    summary: str
    trigger: list[str]
    known: bool
    where: str | None
    cause: str | None
    regression: bool | None
    case_file: Path | None
    replay: str


@dataclass(frozen=True)
class Report:
    passed: bool
    seed: int
    cases: int
    compared: int
    findings: list[Finding]
    # What the command has printed.
    text: str = field(repr=False)
    # The whole JSON report.
    json: dict[str, Any] = field(repr=False)


class CheckFailed(AssertionError):
    """There is a new finding, or a replayed case has failed."""

    def __init__(self, report: Report) -> None:
        # The verdict goes first, because a test runner's summary shows only one line.
        lines = report.text.strip().splitlines()
        first = next(finding for finding in report.findings if not finding.known)
        super().__init__(
            "\n".join([f"{first.verdict} in {first.operation}: {first.where or first.summary}", *lines[1:]])
        )
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)


class SetupError(RuntimeError):
    """The check could not be made, or compared too little. It says nothing about the code under test."""


def read_finding(members: dict[str, Any]) -> Finding:
    values: dict[str, Any] = {name: members[name] for name in Finding.__dataclass_fields__}
    values["case_file"] = Path(members["case_file"]) if members["case_file"] else None
    return Finding(**values)


def read_report(members: dict[str, Any], text: str) -> Report:
    return Report(
        passed=members["passed"],
        seed=members["seed"],
        cases=members["cases"],
        compared=sum(run["compared"] for run in members["runs"]),
        findings=list(map(read_finding, members["findings"])),
        text=text,
        json=members,
    )
