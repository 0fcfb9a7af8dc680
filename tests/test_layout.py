"""No source file or directory is part of an import cycle."""

import ast
import re
from graphlib import TopologicalSorter

from helpers import ROOT


def find_rust_imports():
    source = ROOT / "src"
    files = {
        tuple(
            part for part in path.relative_to(source).with_suffix("").parts if part != "mod"
        ): path
        for path in source.rglob("*.rs")
    }
    for module, path in files.items():
        code = re.sub(r"//.*|(?s:#\[cfg\(test\)\]\nmod tests \{.*)", "", path.read_text("utf-8"))
        starts = {"crate": (), "super": module[:-1], "self": module}
        used = set()
        for start, rest in re.findall(r"\b(crate|super|self)((?:::\w+)+)", code):
            name = (*starts[start], *rest.split("::")[1:])
            used |= {
                max(
                    (known for known in files if name[: len(known)] == known), key=len, default=None
                )
            }
        yield module, used - {module}


def find_python_imports():
    source = ROOT / "python"
    files = {
        tuple(x for x in path.relative_to(source).with_suffix("").parts if x != "__init__"): path
        for path in source.rglob("*.py*")
        if path.suffix in (".py", ".pyi")
    }
    for module, path in files.items():
        used = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                package = path.relative_to(source).parts[: -node.level]
                base = (*package, *(node.module.split(".") if node.module else ()))
                used |= {x if (x := (*base, each.name)) in files else base for each in node.names}
        yield module, used


def test_there_are_no_import_cycles():
    for imports in (dict(find_rust_imports()), dict(find_python_imports())):
        assert sum(map(len, imports.values())) > 100
        TopologicalSorter(imports).prepare()


def test_rust_directories_have_no_import_cycles():
    imports = {}
    for module, used in find_rust_imports():
        if module[-1] != "tests":
            imports.setdefault(module[0], set()).update({x[0] for x in used if x} - {module[0]})
    assert {"dict", "kernel", "text"} <= imports["model"]
    TopologicalSorter(imports).prepare()


def test_python_directories_have_no_import_cycles():
    imports = {}
    for module, used in find_python_imports():
        imports.setdefault(module[:2], set()).update({x[:2] for x in used} - {module[:2]})
    assert ("ftrs", "_tables") in imports["ftrs", "_input"]
    TopologicalSorter(imports).prepare()
