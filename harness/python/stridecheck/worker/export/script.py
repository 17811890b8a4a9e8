"""Writes the script for an `export` request."""

import ast
import dataclasses
import importlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import plan as plan_module
from ..catalogue import Row, backend_for, built_in_rows, find_row
from ..errors import Unexportable
from ..plan import CollectivePlan, EmbeddingPlan, Plan, ProgramPlan, Script, TransformerPlan
from .branches import may_change_plan, without_idle_ifs
from .layout import comment_lines, import_lines, is_future_import, left_out_lines
from .linker import Linker
from .literals import assignment, literal
from .source import SourceFile
from .verify import verify

WORKER = Path(__file__).resolve().parents[1]


@dataclasses.dataclass
class Check:
    """How a script checks one kind of case."""

    plans: list[Any]
    # The file of runtime/ that has the check, and the check's name.
    runtime: str
    function: str
    # What the subject's file must define.
    tested: str
    # The check's arguments, as source.
    arguments: str
    # For each table, as its file and name, the keys that the case uses.
    rows: dict[tuple[str, str], set[str]] = dataclasses.field(default_factory=dict)


def script_for(request: dict[str, Any]) -> str:
    facts = request["script"]
    row = find_row(facts["subject"])
    if row is None:
        names = ", ".join(other.name for other in built_in_rows())
        raise Unexportable(f"{facts['subject']} is no built-in Python subject; pass --subject with one of {names}")
    check = CHECKS[request["kind"]](request["plan"], bool(facts["rejection"]))
    device = check.plans[0].device
    script = Script(
        backend=backend_for(row, device),
        processes=facts["processes"],
        rejection=facts["rejection"],
        tolerances={name: numbers(values) for name, values in facts["tolerances"].items()},
        last_step=facts.get("last_step", 0),
    )
    heading = comment_lines(["Run with: python THIS_FILE.py", *facts["heading"]])
    text = "\n".join(heading) + "\n" + code_for(row, check, script)
    verify(text)
    return text


def numbers(values: list[Any]) -> list[Any]:
    """NaN and infinity come as text, because JSON has neither."""
    return [float(value) if isinstance(value, str) else value for value in values]


def training_check(members: dict[str, Any], is_rejected: bool) -> Check:
    plan = Plan.read(members)
    function = "check_rejected_training" if is_rejected else "check_training"
    rows = {("layers.py", "LAYER_KINDS"): {layer.kind for layer in plan.layers}}
    return Check([plan], "training", function, "Engine", "PLAN, SCRIPT, Engine, folder", rows)


def embedding_check(members: dict[str, Any], is_rejected: bool) -> Check:
    function = "check_rejected_embedding" if is_rejected else "check_embedding"
    return Check([EmbeddingPlan(**members)], "embedding", function, "Embedding", "PLAN, SCRIPT, Embedding")


def program_check(members: dict[str, Any], is_rejected: bool) -> Check:
    """The driver exports no program that one device rejects."""
    return Check([ProgramPlan(**members)], "program", "check_program", "Operators", "PLAN, SCRIPT, Operators")


def transformer_check(members: dict[str, Any], is_rejected: bool) -> Check:
    """One device rejects no such case."""
    arguments = "PLAN, SCRIPT, ParallelEngine, folder"
    return Check([TransformerPlan(**members)], "transformer", "check_transformer", "ParallelEngine", arguments)


def collectives_check(calls: list[dict[str, Any]], is_rejected: bool) -> Check:
    plans = [CollectivePlan.read(members) for members in calls]
    for plan in plans:
        for views in plan.views:
            for view in views:
                view.storage = numbers(view.storage)
    operations = {plan.operation for plan in plans}
    rows = {("collectives.py", "CALLS"): operations, ("export/runtime/collectives.py", "RESULTS"): operations}
    if len(plans) == 1 and plans[0].mode == "blocking" and not plans[0].members:
        return Check(plans, "collectives", "check_call", "COLLECTIVES", "PLAN, SCRIPT, COLLECTIVES", rows)
    arguments = "[PLAN, *LATER_PLANS], SCRIPT, COLLECTIVES" if plans[1:] else "[PLAN], SCRIPT, COLLECTIVES"
    return Check(plans, "collectives", "check_sequence", "COLLECTIVES", arguments, rows)


CHECKS: dict[str, Callable[[Any, bool], Check]] = {
    "train": training_check,
    "embedding": embedding_check,
    "program": program_check,
    "transformer": transformer_check,
    "collective": collectives_check,
}


def code_for(row: Row, check: Check, script: Script) -> str:
    if check.tested == "ParallelEngine":
        row = dataclasses.replace(row, file=row.parallel_path, precomputed=[])
    subject = SourceFile(row.file)
    require_scriptable(row, subject, check)
    changes_plan = any(may_change_plan(statement.node) for statement in subject.statements)
    linker = Linker([] if changes_plan else check.plans)
    linker.files[row.file] = subject
    for (file, table), keys in check.rows.items():
        linker.file(WORKER / file).keep_rows(table, keys)
    for name in row.precomputed:
        precompute(linker.definer(subject, name), name, check.plans[0])
    # A plan is a literal of all its members, so the script needs none of their classes.
    plan_file = linker.file(WORKER / "plan.py")
    records = [name for name, member in vars(plan_module).items() if dataclasses.is_dataclass(member)]
    linker.provided = {(plan_file, name) for name in records}

    data = SourceFile(WORKER / "export/data.py", data_source(check, script, records))
    main = SourceFile(WORKER / "export/main.py", main_source(row, subject, check))
    linker.files[data.path] = data
    linker.enter(main)
    imports, definitions = linker.statements(main)

    head = import_lines([statement for statement in imports if is_future_import(statement)])
    if row.device_variable:
        head.append(f"import os; os.environ.setdefault({row.device_variable!r}, {check.plans[0].device!r})")
    head += import_lines([statement for statement in imports if not is_future_import(statement)])
    head.append("from types import SimpleNamespace\n")
    head.append(" = ".join([*(name for name in records if name in linker.origins), "SimpleNamespace"]))
    body = "\n\n".join(without_idle_ifs(statement.text, linker.plans) for statement in definitions)
    mentioned = set(re.findall(r"\w+", body))
    head += left_out_lines([name for name in linker.left_out() if name in mentioned])
    return "\n".join([*head, "", body, ""])


def require_scriptable(row: Row, subject: SourceFile, check: Check) -> None:
    if not subject.binders(check.tested):
        raise Unexportable(f"{row.name} has no {check.tested}; choose a subject that has")
    for statement in subject.binders("Engine"):
        if any(isinstance(node, ast.FunctionDef) and node.name == "placements" for node in ast.walk(statement.node)):
            raise Unexportable(f"{row.name} holds pieces of its weights, and a script compares only whole ones")


def precompute(file: SourceFile, name: str, plan: Any) -> None:
    """Replaces a function of the plan by one that returns what it gives for this plan."""
    parts = file.path.relative_to(WORKER).with_suffix("").parts
    module = importlib.import_module(".".join(["", *parts]), plan_module.__package__)
    start = "    return "
    file.replace(name, f"def {name}(plan):\n{start}{literal(getattr(module, name)(plan), len(start))}")


def data_source(check: Check, script: Script, records: list[str]) -> str:
    values = {"PLAN": check.plans[0], "LATER_PLANS": check.plans[1:], "SCRIPT": script}
    lines = [assignment(name, value) for name, value in values.items() if value]
    used = [name for name in records if any(re.search(rf"\b{name}\(", line) for line in lines)]
    return "\n".join([f"from ..plan import {', '.join(used)}", *lines])


def main_source(row: Row, subject: SourceFile, check: Check) -> str:
    """The script's last lines, as if they were a file of this folder."""
    prepares = bool(subject.binders("prepare"))
    lines = [
        "from .data import PLAN, SCRIPT" + (", LATER_PLANS" if check.plans[1:] else ""),
        f"from ..subjects.{row.file.stem} import {check.tested}" + (", prepare" if prepares else ""),
        f"from .runtime.{check.runtime} import {check.function}",
        "from .runtime.launch import launch",
        "def check_rank(folder):",
    ]
    if prepares:
        lines.append("    prepare()")
    if check.tested == "COLLECTIVES" and row.package != "torch":
        lines += ["    if hasattr(COLLECTIVES, 'init_distributed'):", "        COLLECTIVES.init_distributed()"]
    lines += [
        f"    return {check.function}({check.arguments})",
        "if __name__ == '__main__':",
        "    launch(PLAN, SCRIPT, check_rank)",
    ]
    return "\n".join(lines)
