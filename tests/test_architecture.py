import ast
import subprocess
import sys

import pytest
from radon.complexity import cc_visit

from tests.world import ROOT

PACKAGE = ROOT / "fusion_pipe"
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})
MODES = ("review", "answer", "server", "evals", "html")
SPINE = ("commands/fan.py", "model.py", "rounds.py", "adapter.py", "run/status.py")


def part_of(module):
    return module.relative_to(PACKAGE).parts[0].removesuffix(".py")


def parts_imported_by(module):
    for node in ast.walk(ast.parse(module.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((prefix + alias.name).split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "fusion_pipe" and name[1:])


def imports(modules, forbidden):
    pairs = ((module, part) for module in modules for part in parts_imported_by(module))
    return [f"{module.relative_to(ROOT)} imports {part}" for module, part in pairs if part in forbidden]


def test_the_core_imports_no_mode_and_no_command():
    core = [module for module in MODULES if part_of(module) not in (*MODES, "commands", "__main__")]

    assert imports(core, (*MODES, "commands")) == []
    assert imports([PACKAGE / name for name in SPINE], MODES) == []
    assert imports([module for module in MODULES if part_of(module) in MODES], ["commands"]) == []


def test_the_utilities_know_nothing_of_the_product():
    product = {part_of(module) for module in MODULES} - {"util", "errors"}

    assert imports(PACKAGE.glob("util/*.py"), product) == []


def test_no_function_has_a_complexity_over_15():
    blocks = ((module, block) for module in MODULES for block in cc_visit(module.read_text()))

    assert [f"{module.name}: {block.name}" for module, block in blocks if block.complexity > 15] == []


def test_one_function_is_named_run_and_only_the_engine_calls_it():
    assert [module.name for module in MODULES if "def _run(" in module.read_text()] == ["adapter.py"]
    assert [module.name for module in MODULES if "._run(" in module.read_text()] == ["rounds.py"]


@pytest.mark.parametrize("command", ["fan", "cross", "vote", "status", "collect"])
def test_a_plain_command_loads_no_heavy_library(command):
    code = f"import sys, fusion_pipe.cli, fusion_pipe.commands.{command}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    heavy = ("aiohttp", "fastapi", "jinja2", "rich", "torch", "json_repair")
    modes = tuple(f"fusion_pipe.{mode}" for mode in MODES if (command, mode) != ("cross", "review"))
    assert [name for name in loaded if name.startswith(heavy + modes)] == []
