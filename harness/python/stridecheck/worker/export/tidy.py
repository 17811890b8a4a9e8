"""Shortens what is left of a function once its branches are gone. Every step keeps its meaning."""

import ast
import collections
import copy
from collections.abc import Iterator
from typing import Any


class Substitute(ast.NodeTransformer):
    def __init__(self, values: dict[str, ast.expr]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return copy.deepcopy(self.values.get(node.id, node))


def count_names(node: ast.AST, context: type) -> collections.Counter[str]:
    names = (child for child in ast.walk(node) if isinstance(child, ast.Name))
    return collections.Counter(name.id for name in names if isinstance(name.ctx, context))


def blocks_in(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for child in ast.walk(node):
        yield from (block for field in ("body", "orelse") if isinstance(block := getattr(child, field, None), list))


def assigned_name(statement: ast.stmt) -> str:
    is_simple = isinstance(statement, ast.Assign) and len(statement.targets) == 1
    return getattr(statement.targets[0], "id", "") if is_simple else ""  # type: ignore[attr-defined]


def remove_one_variable(function: ast.FunctionDef) -> bool:
    """Removes one that is never read, only renames something fixed, or is returned at once."""
    stores, loads = count_names(function, ast.Store), count_names(function, ast.Load)
    stores.update(argument.arg for argument in function.args.args)
    for block in blocks_in(function):
        for index, statement in enumerate(block[:-1]):
            if not (name := assigned_name(statement)):
                continue
            value, following = statement.value, block[index + 1]  # type: ignore[attr-defined]
            is_fixed = isinstance(value, ast.Constant | ast.Name) or ast.unparse(value).startswith(("torch.", "dist."))
            is_fixed &= all(stores[used] <= 1 for used in count_names(value, ast.Load))
            has_effect = any(isinstance(child, ast.Call) for child in ast.walk(value))
            if ast.unparse(following) == f"return {name}":
                block[index : index + 2] = [ast.Return(value)]
            elif not has_effect and (not loads[name] or (is_fixed and stores[name] == 1)):
                del block[index]
                Substitute({name: value} if loads[name] else {}).visit(function)
            else:
                continue
            return True
    return False


def tidied(node: ast.stmt) -> ast.stmt:
    for child in ast.walk(node):
        if isinstance(child, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(child) and len(child.body) > 1:
            del child.body[0]
        while isinstance(child, ast.FunctionDef) and remove_one_variable(child):
            pass
    return node


class Inline(ast.NodeTransformer):
    """Replaces calls of a function that returns one expression, or that only has effects, by its body."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.function = function
        self.loads, self.stores = count_names(function, ast.Load), count_names(function, ast.Store)

    def body_for(self, call: ast.expr) -> list[Any]:
        parameters = [argument.arg for argument in self.function.args.args]
        if not isinstance(call, ast.Call) or ast.unparse(call.func) != self.function.name:
            return []
        if self.function.decorator_list or call.keywords or len(call.args) != len(parameters):
            return []
        values = dict(zip(parameters, call.args, strict=True))
        for name, value in values.items():
            is_repeatable = isinstance(value, ast.Name | ast.Constant) or self.loads[name] <= 1
            if (
                isinstance(value, ast.Starred)
                or not is_repeatable
                or self.stores.keys() & {name, *count_names(value, ast.Load)}
            ):
                return []
        return [Substitute(values).visit(copy.deepcopy(statement)) for statement in self.function.body]

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        body = self.body_for(node)
        return body[0].value if len(body) == 1 and isinstance(body[0], ast.Return) else node

    def visit_Expr(self, node: ast.Expr) -> Any:
        leaves_early = any(isinstance(child, ast.Return | ast.Yield) for child in ast.walk(self.function))
        return (not leaves_early and not self.stores and self.body_for(node.value)) or self.generic_visit(node)


def with_short_functions_inlined(nodes: list[ast.stmt]) -> list[ast.stmt]:
    for function in [node for node in nodes if isinstance(node, ast.FunctionDef)]:
        others = ast.Module([node for node in nodes if node is not function], [])
        Inline(function).visit(others)
        if not count_names(others, ast.Load)[function.name]:
            nodes = others.body
    return nodes
