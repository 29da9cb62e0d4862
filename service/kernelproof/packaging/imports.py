"""Reads and rewrites a kernel's imports, so that it can live inside a package."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

TORCH_BUILDER = "torch.utils.cpp_extension"


def make_imports_relative(files: Mapping[str, str]) -> dict[str, str]:
    """Rewrites the imports by which a kernel's files name each other. Lines keep their numbers.

    `kernelproof.load_inline` and `load` become PyTorch's, which take the same arguments.
    """
    own = {path.split("/")[0].removesuffix(".py") for path in files if path.endswith(".py")}
    return {
        path: _rewrite_imports(text, own, "." * len(PurePosixPath(path).parts))
        if path.endswith(".py")
        else text
        for path, text in files.items()
    }


def list_imports(files: Mapping[str, str]) -> set[str]:
    """Returns the modules that the Python files import by an absolute name, and their parents."""
    names = []
    for path, text in files.items():
        for node in _list_import_nodes(text) if path.endswith(".py") else []:
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif not node.level:
                names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}


def list_package_imports(folder: Path) -> set[str]:
    """Returns what the kernel imports in the package that was written to `folder`."""
    paths = folder.glob("*/source/**/*.py")
    return list_imports({str(path): path.read_text("utf-8", "replace") for path in paths})


def _list_import_nodes(text: str) -> list[ast.Import | ast.ImportFrom]:
    try:
        return [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import | ast.ImportFrom)]
    except (SyntaxError, ValueError):  # so the kernel does not import this file
        return []


def _rewrite_imports(text: str, own: set[str], dots: str) -> str:
    encoded = text.encode()  # `ast` counts columns in bytes
    starts = [0, *(match.end() for match in re.finditer(rb"\r\n?|\n", encoded))]
    imports = _list_import_nodes(text)
    for node in sorted(imports, key=lambda each: (each.lineno, each.col_offset), reverse=True):
        modules = (
            [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
        )
        is_own = own & {str(name).split(".")[0] for name in modules}
        if getattr(node, "level", 0) or not (is_own or "kernelproof" in modules):
            continue
        last = node.end_lineno or node.lineno
        new = " \\\n" * (last - node.lineno)
        new = "; ".join(_list_relative_imports(node, own, dots)).replace(" ", f"{new} ", 1)
        start = starts[node.lineno - 1] + node.col_offset
        end = starts[last - 1] + (node.end_col_offset or 0)
        encoded = encoded[:start] + new.encode() + encoded[end:]
    return encoded.decode()


def _list_relative_imports(
    node: ast.Import | ast.ImportFrom, own: set[str], dots: str
) -> Iterator[str]:
    if isinstance(node, ast.ImportFrom):
        module = TORCH_BUILDER if node.module == "kernelproof" else f"{dots}{node.module}"
        yield f"from {module} import {', '.join(map(ast.unparse, node.names))}"
        return
    for alias in node.names:
        top = alias.name.split(".")[0]
        parent, _, last = alias.name.rpartition(".")
        if alias.name == "kernelproof":
            yield f"import {TORCH_BUILDER} as {alias.asname or alias.name}"
        elif top not in own:
            yield f"import {ast.unparse(alias)}"
        elif alias.asname:
            yield f"from {dots}{parent} import {last} as {alias.asname}"
        else:
            yield from [f"from {dots}{parent} import {last} as {top}"] * bool(parent)
            yield f"from {dots} import {top}"
