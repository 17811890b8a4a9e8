"""Writes the script for an `export` request."""

import ast
import dataclasses
import importlib
import re
from pathlib import Path
from typing import Any

from .. import plan as plan_module
from ..catalogue import Row, backend_for, built_in_rows, find_row
from ..errors import Unexportable
from ..plan import Script
from .branches import may_change_plan, without_idle_ifs
from .checks import CHECKS, OWN_PREFIX, Check, numbers
from .layout import comment_lines, import_lines, is_future_import, left_out_lines
from .linker import Linker
from .literals import assignment, literal
from .own_code import loading_source
from .source import SourceFile
from .verify import verify

WORKER = Path(__file__).resolve().parents[1]


def script_for(request: dict[str, Any]) -> str:
    facts = request["script"]
    row = find_row(facts["subject"])
    if row is None and not facts["subject"].startswith(OWN_PREFIX):
        names = ", ".join(other.name for other in built_in_rows())
        raise Unexportable(f"{facts['subject']} is no subject in Python; pass --subject with one of {names}")
    check = CHECKS[request["kind"]](request["plan"], facts)
    plan = check.plans[0]
    script = Script(
        backend=backend_for(row, plan.device),
        processes=facts["processes"],
        rejection=facts["rejection"],
        tolerances={name: numbers(values) for name, values in facts["tolerances"].items()},
        last_step=facts.get("last_step", 0),
        seconds=seconds_for(plan),
    )
    heading = comment_lines(["Run with: python THIS_FILE.py", *facts["heading"]])
    text = "\n".join(heading) + "\n" + code_for(row, check, script, facts)
    verify(text)
    return text


def seconds_for(plan: Any) -> int:
    """A script that takes longer than this counts as a hang."""
    to_start = 30 if plan.device == "cpu" else 60
    to_compile = 120 if getattr(plan, "options", {}).get("compile") else 0
    millions_of_elements: int = getattr(plan, "elements", 0) // 10**6
    return to_start + to_compile + 3 * millions_of_elements


def rows_to_prepare(row: Row | None, plan: Any, facts: dict[str, Any]) -> list[Row]:
    """The built-in subjects whose package this script runs, and whose `prepare` it must therefore call."""
    if row is None:
        return [
            other for other in built_in_rows() if other.prepares_package and other.package in facts.get("versions", {})
        ]
    strategy = find_row(getattr(plan, "strategy", None) or "")
    return [row, strategy] if strategy and strategy.prepares_package else [row]


def enter_built_in(row: Row, check: Check) -> Linker:
    subject = SourceFile(row.file)
    if not subject.binders(check.tested):
        raise Unexportable(f"{row.name} has no {check.tested}; choose a subject that has")
    for statement in subject.binders("Engine"):
        if any(isinstance(node, ast.FunctionDef) and node.name == "placements" for node in ast.walk(statement.node)):
            raise Unexportable(f"{row.name} holds pieces of its weights, and a script compares only whole ones")
    changes_plan = any(may_change_plan(statement.node) for statement in subject.statements)
    linker = Linker([] if changes_plan else check.plans)
    linker.files[row.file] = subject
    for name in row.precomputed:
        precompute(linker.definer(subject, name), name, check.plans[0])
    return linker


def code_for(row: Row | None, check: Check, script: Script, facts: dict[str, Any]) -> str:
    if row and check.tested == "ParallelEngine":
        row = dataclasses.replace(row, file=row.parallel_path, precomputed=[])
    linker = enter_built_in(row, check) if row else Linker(check.plans)
    for (file, table), keys in check.rows.items():
        linker.file(WORKER / file).keep_rows(table, keys)
    # A plan is a literal of all its members, so the script needs none of their classes.
    plan_file = linker.file(WORKER / "plan.py")
    records = [name for name, member in vars(plan_module).items() if dataclasses.is_dataclass(member)]
    linker.provided = {(plan_file, name) for name in records}

    prepared = rows_to_prepare(row, check.plans[0], facts)
    subject = built_in_lines(row, check) if row else own_subject_lines(facts["subject"].removeprefix(OWN_PREFIX), check)
    preparers = [each for each in prepared if linker.file(each.file).binders("prepare")]
    data = SourceFile(WORKER / "export/data.py", data_source(check, script, records))
    main = SourceFile(WORKER / "export/main.py", main_source(subject, preparers, check, row))
    linker.files[data.path] = data
    linker.enter(main)
    imports, definitions = linker.statements(main)

    head = import_lines([statement for statement in imports if is_future_import(statement)])
    for variable in {each.device_variable for each in prepared} - {None}:
        head.append(f"import os; os.environ.setdefault({variable!r}, {check.plans[0].device!r})")
    head += import_lines([statement for statement in imports if not is_future_import(statement)])
    head.append("from types import SimpleNamespace\n")
    head.append(" = ".join([*(name for name in records if name in linker.origins), "SimpleNamespace"]))
    body = "\n\n".join(without_idle_ifs(statement.text, linker.plans) for statement in definitions)
    mentioned = set(re.findall(r"\w+", body))
    head += left_out_lines([name for name in linker.left_out() if name in mentioned])
    return "\n".join([*head, "", body, ""])


def precompute(file: SourceFile, name: str, plan: Any) -> None:
    """Replaces a function of the plan by one that returns what it gives for this plan."""
    parts = file.path.relative_to(WORKER).with_suffix("").parts
    module = importlib.import_module(".".join(["", *parts]), plan_module.__package__)
    start = "    return "
    file.replace(name, f"def {name}(plan):\n{start}{literal(getattr(module, name)(plan), len(start))}")


def data_source(check: Check, script: Script, records: list[str]) -> str:
    later_plans = {"LATER_PLANS": check.plans[1:]} if check.plans[1:] else {}
    values = {"PLAN": check.plans[0], **later_plans, "SCRIPT": script, **check.data}
    lines = [assignment(name, value) for name, value in values.items()]
    used = [name for name in records if any(re.search(rf"\b{name}\(", line) for line in lines)]
    return "\n".join([f"from ..plan import {', '.join(used)}", *lines])


def built_in_lines(row: Row, check: Check) -> list[str]:
    return [f"from ..subjects.{row.file.stem} import {check.tested}"]


def own_subject_lines(module: str, check: Check) -> list[str]:
    lines = ["from .runtime.own_files import load_own_module", loading_source("SUBJECT_MODULE", module)]
    if check.tested.endswith("Engine"):
        whole = f"{check.tested} = reporting_wholes(SUBJECT_MODULE.{check.tested})"
        return ["from .runtime.pieces import reporting_wholes", *lines, whole]
    member = ".Embedding" if check.tested == "Embedding" else ""
    return [*lines, f"{check.tested} = SUBJECT_MODULE{member}"]


def main_source(subject: list[str], preparers: list[Row], check: Check, row: Row | None) -> str:
    """The script's last lines, as if they were a file of this folder."""
    data = ["PLAN", *(["LATER_PLANS"] if check.plans[1:] else []), "SCRIPT", *check.data]
    lines = [
        f"from .data import {', '.join(data)}",
        *dict.fromkeys([*subject, *check.setup]),
        *(f"from ..subjects.{each.file.stem} import prepare" for each in preparers),
        f"from .runtime.{check.runtime} import {check.function}",
        "from .runtime.launch import launch",
        "def check_rank(folder):",
    ]
    if preparers:
        lines.append("    prepare()")
    if check.tested == "COLLECTIVES" and (row is None or row.package != "torch"):
        lines += ["    if hasattr(COLLECTIVES, 'init_distributed'):", "        COLLECTIVES.init_distributed()"]
    lines += [
        f"    return {check.function}({check.arguments})",
        "if __name__ == '__main__':",
        "    launch(PLAN, SCRIPT, check_rank)",
    ]
    return "\n".join(lines)
