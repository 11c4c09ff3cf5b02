from pathlib import Path

import pytest

from tests.world import write


def brief(world, *args, **options):
    return (Path(world.pipe("brief", *args, **options).stdout.strip()) / "brief.md").read_text()


def test_what_a_brief_holds(world):
    named = "```\n" + "a long line\n" * 50_000
    world.commit({"AGENTS.md": "Use tabs.\n", "CLAUDE.md": "Use tabs.\n", "big.md": named}, "Explain the tabs")
    write(world.repo / ".env", "SETTING=1\n")
    write(world.repo / "node_modules/left-pad/index.js", "")
    text = brief(world, "Add $HOME {x}", "--file", "big.md", "--focus", "the tabs")

    for part in ("Add $HOME {x}", "the tabs", "docs/guide.md", "Explain the tabs", f"````text\n{named}````"):
        assert part in text
    assert text.count("Use tabs.") == 1
    assert "- Credential files: .env\n" in text
    assert "`carry:` in the configuration copies them): node_modules/\n" in text


def test_a_large_repo_gives_a_short_brief_that_says_so(world):
    world.commit({f"src/part{n // 50}/file{n}.py": "" for n in range(1000)} | {"AGENTS.md": "Rule.\n" * 5000})
    text = brief(world, "A task")

    assert len(text) < 3000
    assert "src/part7/ (50 files)" in text
    assert "1000 of 1003 files" in text
    assert "AGENTS.md, the repo's instructions, is too long" in text


def test_the_next_run_reads_the_lessons(world):
    write(world.fan("ann") / "lessons.md", "The cache is per process.\n")

    assert "The cache is per process." in brief(world, "Another task")


def test_a_subfolder_is_named_and_its_instructions_are_read(world):
    world.commit({"docs/AGENTS.md": "Write plainly.\n"})
    text = brief(world, "A task", "--dir", "docs", "--file", "guide.md")

    for part in ("The task was given in `docs/`.", "Write plainly.", "## File: docs/guide.md", "app.py"):
        assert part in text


@pytest.mark.parametrize("saved", ["Add é\nnow\n", "\ufeffAdd é\r\nnow\r\n", "\n\nAdd é\rnow"])
def test_a_task_file_as_people_save_it(world, saved):
    assert "## Task\n\nAdd é\nnow\n\n## Files" in brief(world, "--prompt", write(world.top / "task.md", saved))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".env", "is a credential file"),
        ("notes.md", "leads outside the repo"),
        ("wide.txt", "wide.txt is not UTF-8 text"),
        ("huge.txt", "over the limit of 8,000,000 bytes"),
        ("docs", "Is a directory"),
    ],
)
def test_files_that_cannot_be_named(world, name, message):
    write(world.repo / ".env", "A=1\n")
    write(world.repo / "wide.txt", "text".encode("utf-16"))
    write(world.repo / "huge.txt", "x" * 8_000_001)
    (world.repo / "notes.md").symlink_to(write(world.home / "diary.txt", "private"))

    assert message in world.pipe("brief", "A task", "--file", name, code=2).stderr


def test_instructions_that_link_outside_are_not_read(world):
    (world.repo / "AGENTS.md").symlink_to(write(world.home / "diary.txt", "a private thought"))

    assert "private thought" not in brief(world, "A task")
