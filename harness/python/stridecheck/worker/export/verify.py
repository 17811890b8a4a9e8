"""The last check of a script. A script that cannot run also exits 1, so it would pass for one that shows its fault."""

import ast
import builtins

from ..errors import Unexportable
from .source import code_objects, names_in, statement_of

# Python defines these in a script or a class body by itself.
IMPLICIT_NAMES = {"__file__", "__annotations__", "__conditional_annotations__", *dir(builtins)}


def verify(script: str) -> None:
    try:
        code = compile(script, "<script>", "exec", dont_inherit=True, optimize=0)
    except SyntaxError as error:
        raise Unexportable(f"the script would not compile: {error.msg}, in `{(error.text or '').strip()}`") from error
    tree = ast.parse(script)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and imports_from_worker(node):
            raise Unexportable(
                f"the script would still have `{ast.unparse(node)}`; make it a relative import at the top of its file"
            )
    defined = names_in(code, {"STORE_NAME"})
    for part in code_objects(code):
        defined |= names_in(part, {"STORE_GLOBAL"})
    used = {name for node in tree.body for name in statement_of(node, "").free}
    if undefined := sorted(used - defined - IMPLICIT_NAMES):
        raise Unexportable(f"the script would use {', '.join(undefined)}, which nothing defines or imports")


def imports_from_worker(node: ast.Import | ast.ImportFrom) -> bool:
    if isinstance(node, ast.Import):
        return any(alias.name.partition(".")[0] == "stridecheck" for alias in node.names)
    return node.level > 0 or (node.module or "").partition(".")[0] == "stridecheck"
