"""Finds which names Python source needs, and the statements that define them. Nothing is run."""

import ast
import symtable
from collections.abc import Iterable, Iterator


def find_unbound(body: list[ast.stmt]) -> set[str]:
    """Return the names that are never bound, or are read before they are, as in `N = N * 2`."""
    bound: set[str] = set()
    read: set[str] = set()
    read_early: set[str] = set()
    for statement in body:
        defined, used = _find_names(ast.unparse(statement))
        if isinstance(statement, ast.AugAssign):
            used |= defined
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr):
            read_early |= used - bound
        bound |= defined
        read |= used
    return read_early | (read - bound)


def find_definitions(wanted: set[str], body: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements that define the `wanted` names, in source order.

    A function may use a name that is defined after it, so this repeats until nothing is added.
    """
    names = {}
    for statement in body:
        if not (code := ast.unparse(statement)).startswith(("if __name__", "from __future__")):
            defined, used = _find_names(code)
            names[statement] = (defined | _find_mutated(statement), used)
    taken: set[ast.stmt] = set()
    while more := {s for s, (defined, _) in names.items() if defined & wanted} - taken:
        taken |= more
        wanted = wanted.union(*(names[statement][1] for statement in more))
    return [statement for statement in body if statement in taken]


def copy_definitions(wanted: set[str], source: str) -> str:
    """Return the text of the statements that define the `wanted` names, as it was written."""
    lines, text = source.split("\n"), ""
    for statement in find_definitions(wanted, ast.parse(source).body):
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
        gap = "\n\n" * isinstance(statement, ast.FunctionDef | ast.ClassDef)
        text += gap + "\n".join(lines[first - 1 : statement.end_lineno]) + "\n"
    return text.strip()


def _find_mutated(statement: ast.stmt) -> set[str]:
    """Return the name that a statement such as `SIZES.append(3)` or `SIZES[0] = 3` mutates."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "update"))):
            return {name}
        case ast.Assign([ast.Subscript(ast.Name(name))]):
            return {name}
    return set()


def _find_names(code: str) -> tuple[set[str], set[str]]:
    """Return the module-level names that the code binds, and those that it reads."""
    top = symtable.symtable(code, "<submitted>", "exec")
    defined = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    symbols = (symbol for table in _walk_tables(top) for symbol in table.get_symbols())
    return defined, {s.get_name() for s in symbols if s.is_global() and s.is_referenced()}


def _walk_tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _walk_tables(child)


def find_forward(statements: Iterable[ast.stmt]) -> ast.FunctionDef | None:
    """Returns the `forward` that a file's `class Model` defines itself, if there is one."""
    found = [
        method
        for statement in statements
        if isinstance(statement, ast.ClassDef) and statement.name == "Model"
        for method in statement.body
        if isinstance(method, ast.FunctionDef) and method.name == "forward"
    ]
    return found[-1] if found else None
