"""Cuts the worker's own source down to what one case runs, so that a script cannot drift from the worker.

An expression over the constants alone becomes its value, a branch that is not taken goes, and so does
whatever nothing refers to any more.
"""

import ast
from pathlib import Path
from typing import Any

from .literals import literal
from .tidy import tidied, with_short_functions_inlined


def names_in(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def global_names_in(node: ast.AST) -> set[str]:
    bound = {child.id for child in ast.walk(node) if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)}
    return names_in(node) - bound


def attributes_in(node: ast.AST) -> set[str]:
    return {child.attr for child in ast.walk(node) if isinstance(child, ast.Attribute)}


def is_constant(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) or (isinstance(node, ast.Dict) and all(map(is_constant, node.values)))


class Folder(ast.NodeTransformer):
    def __init__(self, constants: dict[str, Any], functions: dict[str, Any]) -> None:
        self.constants = constants
        self.scope = {**constants, **functions}
        self.long_values: dict[str, Any] = {}

    def value_of(self, node: ast.expr) -> tuple[Any] | None:
        names = names_in(node)
        if not names & set(self.constants) or not names <= set(self.scope):
            return None
        return (eval(ast.unparse(node), dict(self.scope)),)

    def truth(self, node: ast.expr) -> tuple[bool | None, ast.expr]:
        """Whether a condition is known, and what is left of it if not."""
        if known := self.value_of(node):
            return bool(known[0]), node
        if not isinstance(node, ast.BoolOp):
            return None, self.visit(node)
        decisive, left = isinstance(node.op, ast.Or), []
        for operand in node.values:
            holds, rest = self.truth(operand)
            if holds is decisive:
                return decisive, node
            left += [rest] if holds is None else []
        return (None, left[0] if len(left) == 1 else ast.BoolOp(node.op, left)) if left else (not decisive, node)

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.expr) or isinstance(node, ast.Starred) or not (known := self.value_of(node)):
            return super().visit(node)
        try:
            text = literal(known[0])
        except TypeError:
            return super().visit(node)
        if len(text) > 50 or "Data(" in text:
            named = node.func if isinstance(node, ast.Call) else node
            name = "".join(filter(str.isidentifier, ast.unparse(named).rpartition(".")[2])).upper()
            self.long_values[name], text = known[0], name
        return ast.parse(text, mode="eval").body

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        for statement in statements:
            folded = self.visit(statement)
            kept += folded if isinstance(folded, list) else [folded] if folded else []
            if kept and isinstance(kept[-1], ast.Return | ast.Continue):
                break
        return kept

    def visit_If(self, node: ast.If) -> Any:
        holds, test = self.truth(node.test)
        if holds is not None:
            return self.block(node.body if holds else node.orelse)
        return ast.If(test, self.block(node.body) or [ast.Pass()], self.block(node.orelse))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        holds, test = self.truth(node.test)
        if holds is not None:
            return self.visit(node.body if holds else node.orelse)
        return ast.IfExp(test, self.visit(node.body), self.visit(node.orelse))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        return node.left if isinstance(node.op, ast.Div) and ast.unparse(node.right) == "1" else node

    def visit_Tuple(self, node: ast.Tuple) -> Any:
        node.elts = [item for item in node.elts if ast.unparse(item) not in self.constants]
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> None:
        """They are for the type checker."""

    def visit_Assign(self, node: ast.Assign) -> Any:
        return None if ast.unparse(node.targets[0]) in self.constants else self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return ast.Assign([node.target], self.visit(node.value), lineno=0) if node.value else None

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.body, node.returns = self.block(node.body) or [ast.Pass()], None
        arguments = node.args
        while arguments.defaults and arguments.args[-1].arg not in names_in(node):
            del arguments.args[-1], arguments.defaults[-1]
        arguments.args = [argument for argument in arguments.args if argument.arg not in self.constants]
        for argument in filter(None, (*arguments.args, arguments.vararg)):
            argument.annotation = None
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        node.args = [argument for argument in node.args if ast.unparse(argument) not in self.constants]
        self.generic_visit(node)
        for keyword in [keyword for keyword in node.keywords if keyword.arg is None and is_constant(keyword.value)]:
            node.keywords.remove(keyword)
            items = ast.literal_eval(keyword.value).items()
            node.keywords += [ast.keyword(key, ast.Constant(value)) for key, value in items]
        if ast.unparse(node.func) == "getattr" and len(node.args) == 2 and is_constant(node.args[1]):
            return ast.Attribute(node.args[0], ast.literal_eval(node.args[1]))
        return node


def read_definitions(sources: list[str]) -> tuple[dict[str, str], dict[str, ast.stmt]]:
    """The absolute imports and the definitions, each by the name that it binds."""
    imports: dict[str, str] = {}
    definitions: dict[str, ast.stmt] = {}
    for source in sources:
        for node in ast.parse(source.replace("self.plan", "plan")).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                definitions.pop(node.name, None)
                definitions[node.name] = node
            elif isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and node.level == 0):
                start = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                imports.update({name.asname or name.name: f"{start}import {ast.unparse(name)}" for name in node.names})
    return imports, definitions


def without_unused_methods(node: ast.stmt, words: set[str]) -> ast.stmt:
    if not isinstance(node, ast.ClassDef):
        return node
    body = [item for item in node.body if not isinstance(item, ast.FunctionDef) or item.name in words]
    pruned = ast.parse(f"class {node.name}: pass").body[0]
    assert isinstance(pruned, ast.ClassDef)
    pruned.bases, pruned.decorator_list, pruned.body = node.bases, node.decorator_list, body or pruned.body
    return pruned


def specialise(files: list[Path], own_source: str, entry: str, folder: Folder) -> str:
    """A script that holds `entry`, and all that it needs of the files and of `own_source`."""
    imports, definitions = read_definitions([*(file.read_text() for file in files), own_source])
    roots = [folder.visit(node) for node in ast.parse(entry).body]
    folded: dict[str, ast.stmt] = {}
    words, names = {"__init__", "forward"}, set[str]()
    while True:
        nodes = [*roots, *(without_unused_methods(node, words) for node in folded.values())]
        size = len(words) + len(names)
        words.update(*map(attributes_in, nodes))
        names.update(*map(global_names_in, nodes))
        folded.update({name: folder.visit(definitions[name]) for name in (names & set(definitions)) - set(folded)})
        if size == len(words) + len(names):
            break
    kept = [without_unused_methods(folded[name], words) for name in definitions if name in folded]
    code = map(ast.unparse, with_short_functions_inlined([tidied(node) for node in (*kept, *roots)]))
    data = "\n".join(
        f"{name} = {literal(value, words, ' ' * (len(name) + 3))}"
        for name, value in folder.long_values.items()
        if name in names
    )
    lines = {imports[name] for name in names & set(imports)}
    modules = sorted(line.split()[1] for line in lines if line.startswith("import ") and " as " not in line)
    lines = {line for line in lines if line.split()[-1] not in modules}
    lines |= {"from types import SimpleNamespace as Data"} if "Data(" in data else set()
    head = [*([f"import {', '.join(modules)}"] if modules else []), *sorted(lines, reverse=True)]
    parts = ["\n".join(head), data, *(text.replace(":\n\n", ":\n") for text in code)]
    return "\n\n".join(part for part in parts if part) + "\n"
