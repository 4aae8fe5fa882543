"""Imports go one way, and a type's functions are in its own file."""

import ast
import graphlib
import textwrap

import pytest
from lab import REPOSITORY
from rust_source import Workspace


def cycles(imports):
    """Enough cycles to show every tangle: each that is found is cut before the next search."""
    imports = {file: set(others) - {file} for file, others in imports.items()}
    found = []
    while True:
        try:
            graphlib.TopologicalSorter({k: sorted(v) for k, v in imports.items()}).prepare()
            return found
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            imports[cycle[0]].remove(cycle[1])
            found.append("cycle: " + " -> ".join(cycle))


def rust_faults(crates):
    workspace = Workspace(crates)
    imports, faults = {}, set()

    def name(module):
        return str(module.file.relative_to(crates))

    for module in workspace.modules:
        for path in module.impls:
            home = workspace.resolve(module, path)
            if home.module.file != module.file:
                faults.add(f"impl: {name(module)} adds to {home.item} of {name(home.module)}")
        for path in module.mentions:
            target = workspace.resolve(module, path)
            if target and target.item and target.module.root is module.root:
                imports.setdefault(name(module), set()).add(name(target.module))
    return sorted(faults) + cycles(imports)


def python_faults(folder):
    files = {
        ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): file
        for file in sorted(folder.rglob("*.py"))
    }
    imports = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = file.relative_to(folder).parts[: -node.level] if node.level else ()
                source = ".".join(filter(None, [*base, node.module]))
                members = (f"{source}.{alias.name}" for alias in node.names)
                imports[name] |= {it if it in files else source for it in members}
    return cycles(imports)


def test_the_crates_are_in_order():
    faults = rust_faults(REPOSITORY / "crates")
    assert not faults, "\n".join(faults)


def test_the_plugin_has_no_import_cycle():
    faults = python_faults(REPOSITORY / "python")
    assert not faults, "\n".join(faults)


def planted(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


SOUND = {
    "one/src/lib.rs": """
        mod high; pub mod low;
        pub use self::high::{High, high};
    """,
    "one/src/high.rs": "use crate::low::{self, Low}; pub struct High(Low); pub fn high() {}",
    "one/src/low/mod.rs": """
        pub struct Low<'a>(&'a str); // crate::High
        const TEXT: (char, &str) = ('"', r#"a " crate::High"#);
        #[cfg(test)] mod tests { use crate::High; }
    """,
    "two/src/main.rs": "use one::{High, low::Low}; impl Clone for High {}",
}


@pytest.mark.parametrize(
    ("file", "addition", "fault"),
    [
        ("one/src/high.rs", "", None),
        ("one/src/low/mod.rs", "use crate::high::High;", "cycle"),
        ("one/src/low/mod.rs", "use crate::{High as Renamed};", "cycle"),
        ("one/src/low/mod.rs", "fn f() { super::high() }", "cycle"),
        ("one/src/low/mod.rs", "use super::*; fn f(it: High) {}", "cycle"),
        ("one/src/low/mod.rs", "pub use crate::High;", None),
        ("one/src/low/mod.rs", "pub use crate::High; fn f(it: High) {}", "cycle"),
        ("one/src/low/mod.rs", "pub use crate::high::high; fn f() { let high = 1; }", None),
        ("one/src/high.rs", "impl<'a> Low<'a> { fn more() {} }", "impl"),
    ],
)
def test_a_planted_fault_in_a_crate_is_found(tmp_path, file, addition, fault):
    found = rust_faults(planted(tmp_path, SOUND | {file: SOUND[file] + addition}))
    assert [it.partition(":")[0] for it in found] == ([fault] if fault else [])


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("import os", 0),
        ("import p.a", 1),
        ("from p import a", 1),
        ("def f():\n    from ..a import thing", 1),
    ],
)
def test_a_planted_cycle_in_a_package_is_found(tmp_path, source, count):
    files = {"p/__init__.py": "", "p/a.py": "from p.q.b import f", "p/q/b.py": source}
    assert len(python_faults(planted(tmp_path, files))) == count
