"""The table of built-in subjects. Each file of subjects/ that assigns a literal `SUBJECT` is one row.

The files are read and not imported, so the table needs neither PyTorch nor a subject's package.
"""

import ast
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parent / "subjects"
DEFAULT_BACKENDS = {"cpu": "gloo", "cuda": "nccl"}


@dataclass
class Row:
    """The members after `file` are the keys of a `SUBJECT`."""

    file: Path
    name: str
    description: str
    suites: list[str]
    # The import name of what must be installed.
    package: str = "torch"
    # The only device that it runs on, if it does not run on both.
    device: str | None = None
    # The argument of init_process_group, for each device on which it is not the default.
    backends: dict[str, str] = field(default_factory=dict)
    # Whether its `apply_settings` reads the file of `--config`.
    reads_config: bool = False
    # Whether `stridecheck list` shows it.
    listed: bool = True
    # Whether its collectives are a backend's own, which may refuse the layouts that the backend documents.
    is_backend: bool = False
    # An environment variable that must hold "cpu" or "cuda" before the package is imported.
    device_variable: str | None = None
    # Whether its `prepare` and `package_workarounds` also apply to any other subject that imports the package.
    prepares_package: bool = False
    # Functions of the plan alone. A script holds what each returns for its case, in place of its source.
    precomputed: list[str] = field(default_factory=list)
    # The file of subjects/ that has its `ParallelEngine`, without ".py", if that is not its own.
    parallel_file: str | None = None
    # The value of `--model` where that is left out, for a subject that trains no generated model.
    default_model: str = ""

    @property
    def module_name(self) -> str:
        return f"{__package__}.subjects.{self.file.stem}"

    @property
    def parallel_path(self) -> Path:
        return self.file.with_stem(self.parallel_file or self.file.stem)

    def for_driver(self) -> dict[str, Any]:
        keys = ("name", "description", "package", "suites", "device", "reads_config", "listed", "default_model")
        return {key: getattr(self, key) for key in keys}


def read_row(file: Path) -> Row | None:
    """Returns None for a file that only helps the subjects."""
    source = file.read_text(encoding="utf-8")
    if "SUBJECT" not in source:
        return None
    for statement in ast.parse(source, file).body:
        match statement:
            case ast.Assign([ast.Name("SUBJECT")], value) | ast.AnnAssign(ast.Name("SUBJECT"), _, ast.expr() as value):
                try:
                    return Row(file, **ast.literal_eval(value))
                except (TypeError, ValueError) as error:
                    raise ValueError(f"{file}: SUBJECT must be a literal dict with the keys of Row: {error}") from error
    return None


@functools.cache
def built_in_rows() -> list[Row]:
    """The rows, sorted by name."""
    rows: dict[str, Row] = {}
    for row in filter(None, map(read_row, sorted(FOLDER.glob("*.py")))):
        if row.name in rows:
            raise ValueError(f"{rows[row.name].file} and {row.file} both define the subject {row.name}; rename one")
        rows[row.name] = row
    return [rows[name] for name in sorted(rows)]


def find_row(name: str) -> Row | None:
    return next((row for row in built_in_rows() if row.name == name), None)


def backend_for(row: Row | None, device: str) -> str:
    """A user's module has no row, and gets the default."""
    own_backends = row.backends if row else {}
    return own_backends.get(device, DEFAULT_BACKENDS[device])
