"""Finds the uses of a name that a case cannot reach, because they are in a branch that its plan rules out.

A condition counts as known only if it asks for an option of `plan` or `self.plan`, or compares their members with
constants. The script may do without the definition that the branch would have called, and without an `if` statement
that does nothing.
"""

import ast
import operator
from collections.abc import Callable, Iterator
from typing import Any

PLAN_NAMES = ("plan", "self.plan")
SCOPE_CHANGES = (ast.Yield, ast.YieldFrom, ast.Global, ast.Nonlocal, ast.alias, ast.FunctionDef, ast.ClassDef)
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def truth_of(condition: ast.expr, plan: Any) -> bool | None:
    """Returns None if the plan alone does not decide the condition."""
    match condition:
        case ast.Attribute() if is_member(condition, plan):
            return bool(getattr(plan, condition.attr))
        case ast.Compare(ast.Attribute() as member, [comparison], [ast.Constant(constant)]):
            if is_member(member, plan) and type(comparison) in COMPARISONS:
                return bool(COMPARISONS[type(comparison)](getattr(plan, member.attr), constant))
        case ast.Call(ast.Attribute(ast.Attribute(attr="options") as member, "get"), [ast.Constant(option)]):
            if is_member(member, plan):
                return bool(plan.options.get(option))
        case ast.BoolOp(connective, operands):
            # One true operand decides an `or`, and one false operand decides an `and`.
            decisive = isinstance(connective, ast.Or)
            truths = [truth_of(operand, plan) for operand in operands]
            if decisive in truths:
                return decisive
            if None not in truths:
                return not decisive
    return None


def is_member(node: ast.Attribute, plan: Any) -> bool:
    return ast.unparse(node.value) in PLAN_NAMES and hasattr(plan, node.attr)


def reachable_names(node: ast.AST, plan: Any) -> Iterator[str]:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.If | ast.IfExp) and (truth := truth_of(node.test, plan)) is not None:
        taken = node.body if truth else node.orelse
        children = [node.test, *(taken if isinstance(taken, list) else [taken])]
    for child in children:
        yield from reachable_names(child, plan)


def without_idle_ifs(source: str, plans: list[Any]) -> str:
    """Each goes with the comment above it. A block that would be left empty keeps its own."""
    lines = source.splitlines()
    removed: set[int] = set()
    for node in ast.walk(ast.parse(source)):
        block = getattr(node, "body", None)
        if not isinstance(block, list):
            continue
        idle = [statement for statement in block if is_idle_if(statement, plans)]
        for statement in idle if len(idle) < len(block) else []:
            first = statement.lineno - 1
            while lines[first - 1].lstrip().startswith("#"):
                first -= 1
            removed.update(range(first, statement.end_lineno))
    return "\n".join(line for index, line in enumerate(lines) if index not in removed)


def is_idle_if(statement: ast.stmt, plans: list[Any]) -> bool:
    """Even a branch that never runs makes a name local, or its function a generator, so such a branch is not idle."""
    if not plans or not isinstance(statement, ast.If) or statement.orelse:
        return False
    for node in ast.walk(statement):
        binds_name = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        if binds_name or isinstance(node, SCOPE_CHANGES):
            return False
    calls = [node for node in ast.walk(statement.test) if isinstance(node, ast.Call)]
    only_asks_plan = all(truth_of(call, plans[0]) is not None for call in calls)
    return only_asks_plan and all(truth_of(statement.test, plan) is False for plan in plans)


def may_change_plan(node: ast.AST) -> bool:
    """Whether the code assigns to a plan or to a member of one. Giving the plan its other name does not count."""
    renamings = [
        each
        for each in ast.walk(node)
        if isinstance(each, ast.Assign) and ast.unparse(each) in ("self.plan = plan", "plan = self.plan")
    ]
    harmless = [assignment.targets[0] for assignment in renamings]
    for target in ast.walk(node):
        is_assigned = isinstance(getattr(target, "ctx", None), ast.Store) and target not in harmless
        if is_assigned and "plan" in ast.unparse(target).split("."):
            return True
    return False
