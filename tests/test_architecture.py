import ast
import subprocess
import sys

import pytest

from tests.world import ROOT

PACKAGE = ROOT / "fusion_pipe"
# Each may import only from itself and from those after it.
LAYERS = ["__main__", "cli", "commands", "arguments", "server", "evals", "reports", "answer", "review", "play"]
LAYERS += ["frozen", "store", "settings", "adapter", "streaming", "providers", "calling", "base"]
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def layers_imported_by(module):
    for node in ast.walk(ast.parse(module.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((prefix + alias.name).split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "fusion_pipe" and name[1:])


def test_imports_point_one_way():
    upward = [
        f"{module.relative_to(ROOT)} imports {layer}"
        for module in MODULES
        for layer in layers_imported_by(module)
        if LAYERS.index(layer) < LAYERS.index(module.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_no_file_grows_past_one_job():
    assert [module.name for module in MODULES if module.read_text().count("\n") >= 300] == []


@pytest.mark.parametrize("command", ["fan", "cross", "vote", "status", "collect"])
def test_a_plain_command_loads_no_leaf_and_no_heavy_library(command):
    code = f"import sys, fusion_pipe.cli, fusion_pipe.commands.{command}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    heavy = ("aiohttp", "fastapi", "jinja2", "rich", "torch", "fusion_pipe.server", "fusion_pipe.evals")
    assert [name for name in loaded if name.startswith(heavy)] == []
