"""Imports follow the list of layers in docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "fairpack"


def read_layers(folder):
    """The names on each line under `folder` in the list, top layer first."""
    section = (ROOT / "docs" / "architecture.md").read_text().partition("## Layers")[2]
    block = re.search(rf"^{re.escape(folder)}\n((?: +.*\n)+)", section, re.MULTILINE)[1]
    return [re.split(" {2,}", line.strip())[0].split() for line in block.splitlines()]


def python_modules():
    """Each module's file, by its path without a suffix, such as "sim/sizing/__init__"."""
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]
    return {file.relative_to(PACKAGE).with_suffix("").as_posix(): file for file in files}


def imported_names(file):
    """The dotted name of all that a file imports, in functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file}:{node.lineno} must use an absolute import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_named(dotted, modules):
    """The module that a dotted name is, or is an attribute of."""
    parts = dotted.split(".")[1:]
    candidates = [[*parts, "__init__"], parts, [*parts[:-1], "__init__"], parts[:-1]]
    return next(name for name in map("/".join, candidates) if name in modules)


def python_imports():
    modules = python_modules()
    return {
        module: {
            module_named(name, modules)
            for name in imported_names(file)
            if name.split(".")[0] == "fairpack"
        }
        for module, file in modules.items()
    }


def crate_paths(file):
    """The module that each `crate::` path in a Rust file starts with, and each `super::` path too
    where that is the crate's root."""
    code = re.sub(r"//.*", "", file.read_text().partition("#[cfg(test)]\nmod ")[0])
    assert "crate::{" not in code, f"{file} must import from one module at a time"
    is_top_level = file.parent.name == "src" or (file.name, file.parents[1].name) == (
        "mod.rs",
        "src",
    )
    return re.findall(rf"\b(?:crate|{'super' if is_top_level else 'crate'})::(\w+)", code)


def rust_imports(source):
    """Between the top-level modules of a crate. What its root defines is in `lib`."""
    files = {file: file.relative_to(source).parts[0] for file in source.rglob("*.rs")}
    imports = {name.removesuffix(".rs"): set() for name in files.values()}
    for file, name in files.items():
        module = name.removesuffix(".rs")
        targets = {path if path in imports else "lib" for path in crate_paths(file)}
        imports[module] |= targets - {module}
    return imports


def entry_of(module, entries):
    """The module's own entry in the list, or else that of the nearest folder above it."""
    folders = [name for name in entries if name.endswith("/") and module.startswith(name)]
    return module if module in entries else max(folders, key=len, default=None)


def assert_imports_follow(layers, imports):
    depth = {name: at for at, names in enumerate(layers) for name in names}
    entry = {module: entry_of(module, depth) for module in imports}
    assert [module for module in imports if not entry[module]] == [], "these are in no layer"
    assert depth.keys() - entry.values() == set(), "these are listed, but do not exist"

    pairs = [(module, target) for module, targets in imports.items() for target in targets]
    upward = [(a, b) for a, b in pairs if depth[entry[b]] < depth[entry[a]]]
    assert upward == [], "these import from a higher layer"

    # A CycleError names the circle: of modules, or of folders that share a line.
    between_entries = {name: set() for name in depth}
    for module, target in pairs:
        between_entries[entry[module]] |= {entry[target]} - {entry[module]}
    graphlib.TopologicalSorter(imports).prepare()
    graphlib.TopologicalSorter(between_entries).prepare()


def test_python_imports_follow_the_layers():
    assert_imports_follow(read_layers("python/fairpack/"), python_imports())


@pytest.mark.parametrize("crate", ["binding", "core", "hcl", "pack"])
def test_rust_imports_follow_the_layers(crate):
    folder = f"rust/{crate}/src/"
    assert_imports_follow(read_layers(folder), rust_imports(ROOT / folder))


def test_the_check_notices_an_upward_import_and_a_circle():
    with pytest.raises(AssertionError, match="higher layer"):
        assert_imports_follow([["top"], ["bottom"]], {"top": set(), "bottom": {"top"}})
    with pytest.raises(graphlib.CycleError):
        assert_imports_follow([["a", "b"]], {"a": {"b"}, "b": {"a"}})
