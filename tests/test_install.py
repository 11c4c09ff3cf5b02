import os
import subprocess
import sys
import zipfile

import pytest

from tests.world import PIPE, ROOT, contents, write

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
    assert '"fan"' in rule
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


def test_a_wheel_carries_the_skill_and_the_prompts(world):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", world.top / "dist"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = (world.top / "dist").iterdir()
    zipfile.ZipFile(wheel).extractall(world.top / "site")
    write(world.top / "site/fusion_pipe/skill/references/proof.md", "from the wheel")
    world.env["PYTHONPATH"] = str(world.top / "site")
    world.pipe("install")
    world.fan("ann")

    assert (world.home / ".agents/skills/fusion/references/proof.md").exists()
    assert (world.home / ".agents/skills/fusion/SKILL.md").read_text() == SKILL.read_text()
    assert os.listdir(world.top / "site/fusion_pipe/skill/prompts") != []
