"""Importing the library leaves the warning filters and the allocator settings unchanged."""

import ast
import subprocess
import sys
from pathlib import Path

import recmodels

PACKAGE_DIRECTORY = Path(recmodels.__file__).parent
SCRIPT = """
import ctypes, importlib, importlib.util, sys, warnings
from unittest.mock import Mock

for name in sys.argv[1].split():
    if importlib.util.find_spec(name.partition(".")[0]):
        importlib.import_module(name)
filters = list(warnings.filters)
ctypes.CDLL.mallopt = Mock()
for name in sys.argv[2].split():
    importlib.import_module(name)
assert warnings.filters == filters, [entry for entry in warnings.filters if entry not in filters]
ctypes.CDLL.mallopt.assert_not_called()
"""


def list_imports(path):
    """The modules that the top-level statements of the file at `path` import."""
    statements = ast.parse(path.read_text()).body
    names = [alias.name for node in statements if isinstance(node, ast.Import) for alias in node.names]
    return names + [node.module for node in statements if isinstance(node, ast.ImportFrom)]


def test_library_imports_preserve_warning_filters_and_allocator_settings():
    modules, dependencies = [], set()
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        if parts[1] not in ("flows", "tasks") and parts[-1] != "__main__":
            modules.append(".".join(parts).removesuffix(".__init__"))
            dependencies.update(name for name in list_imports(path) if not name.startswith("recmodels"))
    assert "recmodels.numerics.sparse" in modules
    arguments = [" ".join(sorted(dependencies)), " ".join(modules)]
    result = subprocess.run([sys.executable, "-c", SCRIPT, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
