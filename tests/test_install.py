import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.world import PIPE, ROOT, contents, write

WHEELS = ROOT / ".ci/wheels"
SKILL = ROOT / "skills/fusion/SKILL.md"


def test_install_repeat_and_undo(world):
    before = contents(world.home)
    world.pipe("install")
    assert not (world.home / ".codex").exists()
    world.pipe("install", "--codex-rule")

    for host in (".claude", ".agents"):
        assert (world.home / host / "skills/fusion/SKILL.md").read_text() == SKILL.read_text()
        assert (world.home / host / "skills/fusion/pipe-path.txt").read_text() == f"{PIPE}\n"
    rule = (world.home / ".codex/rules/fusion.rules").read_text()
    assert '"fan"' in rule and '"review"' in rule
    assert not any(word in rule for word in ('"trust"', '"install"', '"cleanup"'))
    world.pipe("install", "--uninstall")
    world.pipe("install", "--uninstall")
    assert contents(world.home) == before
    assert not (world.home / ".claude/skills/fusion").exists()


@pytest.mark.parametrize("name", [".agents/skills/fusion/SKILL.md", ".codex/rules/fusion.rules"])
def test_nothing_of_anothers_is_overwritten(world, name):
    write(world.home / name, "someone else's")
    before = contents(world.home)

    assert name in world.pipe("install", "--codex-rule", code=2).stderr
    world.pipe("install", "--uninstall")
    assert contents(world.home) == before


def test_an_edited_skill_is_kept(world):
    world.pipe("install")
    edited = write(world.home / ".claude/skills/fusion/SKILL.md", "my edits")

    world.pipe("install", code=2)
    assert f"Kept {edited}" in world.pipe("install", "--uninstall").stdout
    assert edited.read_text() == "my edits"


@pytest.mark.slow
@pytest.mark.skipif(not WHEELS.exists(), reason="needs the dependencies' wheels, which `.ci/run` downloads")
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", ["pip", "pipx", "uv"])
def test_it_installs_and_works_outside_the_checkout(world, installer, source):
    def run(*argv, cwd=world.repo, code=0):
        ran = subprocess.run(argv, cwd=cwd, env=world.env, input="", capture_output=True, text=True)
        assert ran.returncode == code, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    clone, tools, program = (
        world.clone_of_the_project(),
        Path(sys.executable).parent,
        world.home / ".local/bin/fusion-pipe",
    )
    spec = f"git+{clone.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", world.top / "dist", cwd=clone)
        [spec] = (world.top / "dist").iterdir()
    world.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS), "PIPX_DEFAULT_BACKEND": "pip"}
    if installer == "pip":
        run(sys.executable, "-m", "venv", "--without-pip", world.home / ".local")
        run(sys.executable, "-m", "pip", "--python", program.with_name("python"), "install", "--no-compile", spec)
    elif installer == "pipx":
        run(tools / "pipx", "install", spec)
    else:
        run(tools / "uv", "tool", "install", "--python", sys.executable, "--no-index", "--find-links", WHEELS, spec)
    shutil.rmtree(clone)

    plan = write(world.top / "plan.md", "1. Greet.")
    for step in (["fan", "ann", "bob", "--task", "Greet"], ["cross"], ["vote", plan], ["record", "consensus"]):
        run(program, *step)
    run(program, "collect", "--format", "html")
    run(program, "ask", "Why?", "-m", "ann", "-m", "bob")
    run(program, "install")
    assert "`server` extra" in run(program, "serve", code=2)
    assert (world.home / ".agents/skills/fusion/SKILL.md").read_text() == SKILL.read_text()
    assert (world.home / ".claude/skills/fusion/pipe-path.txt").read_text() == f"{program}\n"
