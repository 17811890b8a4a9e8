"""A Python file as a list of top-level statements, each with its text and the global names that it binds and uses."""

import ast
import copy
import dis
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from ..errors import Unexportable

# These only wrap what they decorate. Any other decorator may register it somewhere.
HARMLESS_DECORATORS = {"dataclass", "cache", "lru_cache", "contextmanager"}
# Only the driver reads these, so a script can do without them whatever they call.
DECLARATIONS = {"SUBJECT", "CONTRACT"}
LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}


@dataclass(eq=False)
class Statement:
    node: ast.stmt
    text: str
    binds: set[str]
    # The names that it may look up among the globals. A class body does so until it has assigned the name itself.
    uses: set[str]
    # Those of `uses` that can be nothing but globals or built-ins.
    free: set[str]

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def may_have_effects(self) -> bool:
        """Whether running it may do more than bind its names, so that a script needs it even if nothing uses them."""
        match self.node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                return not all(name_of(decorator) in HARMLESS_DECORATORS for decorator in self.node.decorator_list)
            case ast.Assign(targets=[ast.Name() as target]) | ast.AnnAssign(target=ast.Name() as target):
                return target.id not in DECLARATIONS and calls_at_once(self.node)
        return not self.is_import


def name_of(decorator: ast.expr) -> str:
    function = decorator.func if isinstance(decorator, ast.Call) else decorator
    return ast.unparse(function).rpartition(".")[2]


def calls_at_once(node: ast.AST) -> bool:
    """A call in a lambda does not count, because it runs only when the lambda does."""
    if isinstance(node, ast.Lambda):
        return False
    return isinstance(node, ast.Call) or any(map(calls_at_once, ast.iter_child_nodes(node)))


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def names_in(code: CodeType, instructions: Container[str]) -> set[str]:
    return {instruction.argval for instruction in dis.get_instructions(code) if instruction.opname in instructions}


def statement_of(node: ast.stmt, text: str) -> Statement:
    """The names come from the bytecode, because the compiler knows every rule of scope."""
    code = compile(ast.Module([node], []), "<statement>", "exec", dont_inherit=True, optimize=0)
    binds = names_in(code, {"STORE_NAME", "STORE_GLOBAL"})
    uses: set[str] = set()
    free: set[str] = set()
    for part in code_objects(code):
        loaded = names_in(part, LOADS)
        uses |= loaded
        free |= loaded - names_in(part, {"STORE_NAME"})
    return Statement(node, text, binds, uses, free)


def with_imports_hoisted(source: str) -> str:
    """A function may import another file late, to spare those who lack a package. A script links that as any other."""
    module = ast.parse(source)
    late = [node for node in ast.walk(module) if isinstance(node, ast.ImportFrom) and node.level and node.col_offset]
    lines = source.split("\n")
    for node in sorted(late, key=lambda each: -each.lineno):
        first, last = node.lineno - 1, node.end_lineno or node.lineno
        first -= lines[first - 1].lstrip().startswith("#")
        del lines[first : last + (not lines[last].strip())]
    return "\n".join([*lines, *dict.fromkeys(map(ast.unparse, late))])


def statements_of(source: str) -> list[Statement]:
    """An import of several names becomes one statement for each. The docstring is left out."""
    module = ast.parse(source)
    lines = source.split("\n")
    statements = []
    previous_end = 0
    for node in module.body:
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        if first <= previous_end:
            raise Unexportable(f"line {first} holds two top-level statements; give each a line of its own")
        previous_end = node.end_lineno or first
        if isinstance(node, ast.Import | ast.ImportFrom):
            statements += [single_import(node, alias) for alias in node.names]
        elif node is not module.body[0] or ast.get_docstring(module) is None:
            statements.append(statement_of(node, "\n".join(lines[first - 1 : previous_end])))
    return statements


def single_import(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Statement:
    single = copy.copy(node)
    single.names = [alias]
    if alias.name == "*":
        raise Unexportable(f"`{ast.unparse(single)}` hides which names it binds; list them")
    return statement_of(single, ast.unparse(single))


class SourceFile:
    def __init__(self, path: Path, source: str | None = None) -> None:
        """`path` also says where relative imports start from."""
        self.path = path
        self.statements = statements_of(source or with_imports_hoisted(path.read_text(encoding="utf-8")))

    def binders(self, name: str) -> list[Statement]:
        return [statement for statement in self.statements if name in statement.binds]

    def replace(self, name: str, source: str) -> None:
        """Puts another definition in the place of this name's."""
        [old] = self.binders(name)
        index = self.statements.index(old)
        self.statements[index : index + 1] = statements_of(source)

    def keep_rows(self, name: str, keys: set[str]) -> None:
        """Drops the other rows of a table, which is a dict whose keys are strings that each start a line."""
        [table] = self.binders(name)
        rows = getattr(table.node, "value", None)
        if not isinstance(rows, ast.Dict):
            raise Unexportable(f"{name} in {self.path} is no dict literal; write its rows out")
        lines = table.text.split("\n")
        kept = {}
        for key, value in zip(rows.keys, rows.values, strict=True):
            if isinstance(key, ast.Constant) and key.value in keys:
                last = value.end_lineno or value.lineno
                kept[key.value] = lines[key.lineno - table.node.lineno : last - table.node.lineno + 1]
        if missing := sorted(keys.difference(kept)):
            raise Unexportable(f"{name} in {self.path} has no row for {', '.join(missing)}; add one")
        self.replace(name, "\n".join([f"{name} = {{", *(line for row in kept.values() for line in row), "}"]))
