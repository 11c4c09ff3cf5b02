import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import skills_ref

import fusion_pipe
from fusion_pipe.cli import build_parser
from fusion_pipe.commands.completion import subcommands
from fusion_pipe.config import schema
from fusion_pipe.providers import PROVIDERS, provider
from fusion_pipe.providers.failures import REMEDIES
from tests.world import ROOT

SKILL = ROOT / "skills/fusion/SKILL.md"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "runs/README.md", SKILL]
PAGES += SKILL.parent.glob("references/*.md")
each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text())


@each_page
def test_shell_blocks_and_commands(page):
    script = "".join(blocks(page, "sh"))
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--shell=sh", "-"]
    checked = subprocess.run(shellcheck, input=script, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stdout

    inline = re.findall(r"`(fusion-pipe [a-z]+ --[^`]*)`", page.read_text())
    for line in [*re.findall(r"fusion-pipe [^|\n]*", "".join([script, *blocks(page, "yml")])), *inline]:
        assert build_parser().parse_args(shlex.split(line, comments=True)[1:]).command


@each_page
def test_links_and_configuration_examples(page):
    for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
    for example in blocks(page, "yaml"):
        assert schema.parse(example.encode(), page)


def test_the_example_in_each_help_parses():
    for name, command in subcommands(build_parser()).items():
        assert build_parser().parse_args(shlex.split(command.epilog)[2:]).command == name


def test_the_reference_has_not_drifted():
    made = subprocess.run([sys.executable, ROOT / "scripts/reference.py"], capture_output=True, text=True, check=True)

    assert made.stdout == (ROOT / "docs/reference.md").read_text(), "python scripts/reference.py > docs/reference.md"


def test_the_readme_lists_every_page_and_the_plugin_has_the_version():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()
    ] == []
    assert json.loads((ROOT / ".claude-plugin/plugin.json").read_text())["version"] == fusion_pipe.__version__


def test_the_skill_is_valid_short_and_leads_with_the_gate():
    text = SKILL.read_text()

    assert skills_ref.validate(SKILL.parent) == []
    assert len(text.encode()) < 16_000  # a host keeps its first 5,000 tokens
    assert re.findall(r"(?m)^## .*", text)[0] == "## The gate"
    assert not re.search(r"\$(\d|ARGUMENTS|\{)", text)  # Claude Code would substitute these


def test_every_reason_and_tested_version_is_documented():
    page = (ROOT / "docs/providers.md").read_text()
    versions = re.findall(r'"(\d+\.\d+\.\d+)"', (ROOT / ".ci/clis/package.json").read_text())

    assert [reason for reason in REMEDIES if f"`{reason}`" not in page] == []
    assert [version for version in versions if version not in page] == []
    assert sorted(versions) == sorted(cli.tested for kind in PROVIDERS if (cli := provider(kind).cli) and cli.tested)
