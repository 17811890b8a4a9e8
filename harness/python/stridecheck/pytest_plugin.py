"""Gives pytest the options for seed and budget, and collects case files as tests. It imports no PyTorch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from . import api
from .report import CheckFailed, SetupError

OPTIONS: dict[str, dict[str, Any]] = {
    "seed": {"type": int, "metavar": "N", "help": "the seed of every check"},
    "cases": {"type": int, "metavar": "N", "help": "how many cases each check draws for each suite"},
    "time": {"type": float, "metavar": "SECONDS", "help": "the time of each check"},
    "device": {"choices": ["cpu", "cuda"], "help": "where the ranks run"},
}
LIST_OF_WORDS: Any = "args"


class Hooks:
    @staticmethod
    @pytest.hookspec(firstresult=True)
    def pytest_stridecheck_replay_options(case_file: Path) -> dict[str, Any] | None:
        """A conftest.py returns the keywords of `stridecheck.replay` for this file, such as its own `model`."""


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(Hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("stridecheck")
    for name, settings in OPTIONS.items():
        group.addoption(f"--stridecheck-{name}", **settings)
    about = "the names of the folders whose case files are tests"
    parser.addini("stridecheck_folders", about, type=LIST_OF_WORDS, default=["stridecheck_cases"])


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "stridecheck: a case file that is replayed as a test")
    given = {name: config.getoption(f"stridecheck_{name}") for name in OPTIONS}
    api.OVERRIDES.update({name: value for name, value in given.items() if value is not None})


def pytest_unconfigure(config: pytest.Config) -> None:
    api.OVERRIDES.clear()


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_in_folder = any(
        folder.match(name) for folder in file_path.parents for name in parent.config.getini("stridecheck_folders")
    )
    return CaseFile.from_parent(parent, path=file_path) if is_in_folder and file_path.suffix == ".json" else None


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield CaseTest.from_parent(self, name="replay")


class CaseTest(pytest.Item):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.add_marker("stridecheck")

    def runtest(self) -> None:
        try:
            api.replay(self.path, **self.ihook.pytest_stridecheck_replay_options(case_file=self.path) or {})
        except SetupError as error:
            if "needs a GPU here" in str(error) and api.OVERRIDES.get("device") != "cuda":
                pytest.skip(f"{self.path.name}: {error}")
            raise

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, CheckFailed | SetupError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
