"""Gathers from several files the top-level statements that a script needs, and puts them into one namespace.

A statement is needed if a needed one uses a name that it binds. From each file that is entered, whatever may have an
effect on import is needed too. Where one namespace would change what a name means, the export fails.
"""

import ast
from pathlib import Path
from typing import Any

from ..errors import Unexportable
from .branches import reachable_names
from .source import SourceFile, Statement


class Linker:
    def __init__(self, plans: list[Any]) -> None:
        """`plans` decide which branches the case can take. With none, it can take every branch."""
        self.plans = plans
        self.files: dict[Path, SourceFile] = {}
        self.entered: set[SourceFile] = set()
        self.needed: set[Statement] = set()
        # The names that only branches which the case cannot take would use.
        self.unreached: set[tuple[SourceFile, str]] = set()
        # For each global name of the script, where its value comes from.
        self.origins: dict[str, str] = {}
        # The names that the script's own first lines define, by the file that defines them in the worker.
        self.provided: set[tuple[SourceFile, str]] = set()

    def file(self, path: Path) -> SourceFile:
        if path not in self.files:
            self.files[path] = SourceFile(path)
        return self.files[path]

    def enter(self, file: SourceFile) -> None:
        if file in self.entered:
            return
        self.entered.add(file)
        used = {name for statement in file.statements for name in mentioned_names(statement)}
        for statement in file.statements:
            is_imported_for_effect = statement.is_import and not statement.binds & used
            if is_imported_for_effect and self.imported_file(file, statement):
                # Only the effects of that file are needed, since the name is there for the worker to find.
                self.enter(self.definer(file, *statement.binds))
            elif statement.may_have_effects or is_imported_for_effect:
                self.need_statement(file, statement)

    def imported_file(self, file: SourceFile, statement: Statement) -> SourceFile | None:
        """The file that a relative import takes its name from. It is None for any other statement."""
        node = statement.node
        if not isinstance(node, ast.ImportFrom) or node.level == 0:
            return None
        path = imported_path(file, node)
        if node.module is None or node.names[0].asname or not (path in self.files or path.is_file()):
            raise Unexportable(
                f"{file.path} has `{statement.text}`, but a script has no modules of its own and renames nothing; "
                "import each definition from its file, under its own name"
            )
        return self.file(path)

    def definer(self, file: SourceFile, name: str) -> SourceFile:
        """The file that defines a name, which `file` may only have imported."""
        for statement in file.binders(name):
            if imported := self.imported_file(file, statement):
                if not imported.binders(name):
                    raise Unexportable(f"{file.path} imports {name}, which {imported.path} does not define")
                return self.definer(imported, name)
        return file

    def need_name(self, file: SourceFile, name: str) -> None:
        definer = self.definer(file, name)
        if definer is not file and len(file.binders(name)) > 1:
            raise Unexportable(f"{file.path} imports {name} and binds it again; give the second another name")
        self.claim(definer, name)
        if (definer, name) not in self.provided:
            self.enter(definer)
            for statement in definer.binders(name):
                self.need_statement(definer, statement)

    def need_statement(self, file: SourceFile, statement: Statement) -> None:
        if statement in self.needed:
            return
        if self.imported_file(file, statement):
            self.need_name(file, *statement.binds)
            return
        self.needed.add(statement)
        for name in statement.binds:
            self.claim(file, name)
        reachable = {name for plan in self.plans for name in reachable_names(statement.node, plan)}
        for name in sorted(statement.uses | annotation_names(statement)):
            is_definition = any(not binder.is_import for binder in self.definer(file, name).binders(name))
            if self.plans and is_definition and name not in reachable:
                self.unreached.add((self.definer(file, name), name))
            elif file.binders(name):
                self.need_name(file, name)
            elif name in statement.free:
                self.claim(file, name)

    def claim(self, file: SourceFile, name: str) -> None:
        origin = origin_of(file, name)
        if not name.startswith("__") and self.origins.setdefault(name, origin) != origin:
            raise Unexportable(
                f"the name {name} is both {self.origins[name]} and {origin}, and a script has one namespace; rename one"
            )

    def left_out(self) -> list[str]:
        """The names that the script mentions and its case does not reach."""
        return sorted({name for _, name in self.unreached} - set(self.origins))

    def ordered(self, start: SourceFile) -> list[SourceFile]:
        """The entered files in the order in which Python would finish importing them."""
        order: list[SourceFile] = []
        seen = {start}

        def visit(file: SourceFile) -> None:
            for statement in file.statements:
                node = statement.node
                if isinstance(node, ast.ImportFrom) and node.level > 0:
                    imported = self.files.get(imported_path(file, node))
                    if imported is not None and imported not in seen:
                        seen.add(imported)
                        visit(imported)
            order.append(file)

        visit(start)
        return [file for file in order if file in self.entered]

    def statements(self, start: SourceFile) -> tuple[list[Statement], list[Statement]]:
        """The imports that can go first, and all the rest. An import that follows other code stays behind it."""
        imports: list[Statement] = []
        rest: list[Statement] = []
        for file in self.ordered(start):
            follows_code = False
            for statement in file.statements:
                if statement in self.needed:
                    follows_code = follows_code or not statement.is_import
                    (rest if follows_code else imports).append(statement)
        return imports, rest


def imported_path(file: SourceFile, node: ast.ImportFrom) -> Path:
    folder = file.path.parents[node.level - 1]
    return folder.joinpath(*(node.module or "__init__").split(".")).with_suffix(".py")


def mentioned_names(statement: Statement) -> set[str]:
    return {node.id for node in ast.walk(statement.node) if isinstance(node, ast.Name)}


def annotation_names(statement: Statement) -> set[str]:
    """Python does not evaluate a local variable's annotation, but a reader and a linter look its names up."""
    annotations = [node.annotation for node in ast.walk(statement.node) if isinstance(node, ast.AnnAssign)]
    return {node.id for annotation in annotations for node in ast.walk(annotation) if isinstance(node, ast.Name)}


def origin_of(file: SourceFile, name: str) -> str:
    """Two files may share a name in a script only if this text is the same for both."""
    binders = file.binders(name)
    if not binders:
        return "a built-in or undefined name"
    origins = set()
    for statement in binders:
        if isinstance(statement.node, ast.Import) and statement.node.names[0].asname is None:
            # `import a` and `import a.b` bind the same module.
            origins.add(f"`import {name}`")
        elif statement.is_import:
            origins.add(f"`{statement.text}`")
        else:
            origins.add(f"a definition in {file.path}")
    return " and ".join(sorted(origins))
