import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import lcnn

SOURCE = Path(lcnn.__file__).parent
LAYERS = [
    "cli",
    "paper",
    "report",
    "api",
    "tabular",
    "torch",
    "metrics",
    "data",
    "engine",
    "theory",
    "model_file",
    "common",
]


def get_module_name(path):
    parts = path.relative_to(SOURCE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULE_PATHS = {get_module_name(path): path for path in SOURCE.rglob("*.py")}


def find_imported_modules(path):
    """Yield every imported module's name, also from function bodies and TYPE_CHECKING blocks."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULE_PATHS else node.module


IMPORTS = {name: set(find_imported_modules(path)) for name, path in MODULE_PATHS.items()}


def list_layer_imports(layer):
    modules = [name for name in IMPORTS if name.split(".")[1:2] == [layer]]
    assert modules
    return [(name, imported.split(".")) for name in modules for imported in IMPORTS[name]]


def test_every_module_has_a_layer():
    found = {path.relative_to(SOURCE).parts[0] for path in SOURCE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in found} == {*LAYERS, "__init__", "__main__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_no_higher_layer(layer):
    higher = [["lcnn", name] for name in LAYERS[: LAYERS.index(layer)]]
    assert [pair for pair in list_layer_imports(layer) if pair[1][:2] in higher] == []


def test_import_graph_has_no_cycle():
    graph = {name: imported & IMPORTS.keys() for name, imported in IMPORTS.items()}
    # static_order raises CycleError, which lists the cycle's modules.
    assert set(graphlib.TopologicalSorter(graph).static_order()) == IMPORTS.keys()


@pytest.mark.parametrize("layer", sorted(set(LAYERS) - {"torch", "paper"}))
def test_core_layer_does_not_import_pytorch(layer):
    forbidden = {"torch", "torchvision", "timm"}
    assert [pair for pair in list_layer_imports(layer) if pair[1][0] in forbidden] == []


def test_cli_import_loads_no_heavy_dependency():
    code = "import sys, lcnn.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "lcnn.cli.main" in loaded.split()
    assert not {"numpy", "sklearn", "numba", "torch", "matplotlib"} & set(loaded.split())
