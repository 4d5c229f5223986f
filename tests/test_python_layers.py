"""Python's imports point down the layers: core, shared, ops, accelerate, and then the package's front."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PRIVATE = "jax_gatherops._src"
LAYERS = ["core", "shared", "ops", "accelerate"]


def layer(module):
    """A private module's place in LAYERS. The public modules are above them all."""
    return LAYERS.index(module.split(".")[2]) if module.startswith(PRIVATE + ".") else len(LAYERS)


def is_allowed(source, target):
    if layer(target) == LAYERS.index("accelerate"):
        return layer(source) == layer(target) or source == "jax_gatherops.__init__"
    return layer(target) <= layer(source)


def imported_names(source, text):
    """The full names of what a module imports from this package, inside its functions too."""
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), source.rpartition(".")[0])
            names += [f"{origin}.{alias.name}" for alias in node.names]
    return [name for name in names if name.split(".")[0] == "jax_gatherops"]


def imports():
    paths = [path for path in (ROOT / "jax_gatherops").rglob("*.py") if path.stat().st_size]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    return {module: imported_names(module, path.read_text()) for module, path in modules.items()}


@pytest.mark.parametrize(
    "source, statement",
    [
        ("_src.core.moves", "from jax_gatherops._src.shared import gather"),
        ("_src.shared.order", "from jax_gatherops._src.ops.sort import SORT"),
        ("_src.shared.order", "def f():\n    from ..ops import sort"),
        ("_src.ops.sort", "from jax_gatherops._src import accelerate"),
        ("_src.ops.sort", "import jax_gatherops"),
        ("lod", "import jax_gatherops._src.accelerate.report"),
    ],
)
def test_what_is_refused(source, statement):
    source = f"jax_gatherops.{source}"
    (target,) = imported_names(source, statement)
    assert not is_allowed(source, target)


def test_every_import_is_allowed():
    pairs = [(source, target) for source, targets in imports().items() for target in targets]
    assert pairs
    assert [pair for pair in pairs if not is_allowed(*pair)] == []


def test_no_private_modules_import_each_other_in_a_cycle():
    private = {source: names for source, names in imports().items() if source.startswith(PRIVATE)}
    graph = {
        source: {name if name in private else name.rpartition(".")[0] for name in names}
        for source, names in private.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(private)
