import json
import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from fusion_pipe.errors import DONE, FusionError
from fusion_pipe.prompts import SKILL_DIR
from fusion_pipe.util import files
from fusion_pipe.util.text import listed, say

_MANIFEST = ".fusion-pipe.json"  # what was written here, by hash: only that is ever replaced or removed
# Not `trust`, `install` or `cleanup`: those are the user's to run.
_PLAYBOOK_COMMANDS = ["brief", "fan", "cross", "collect", "vote", "spike", "record", "verify", "status", "cancel"]
_PLAYBOOK_COMMANDS += ["review", "check", "judge", "ask", "doctor", "panels"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--codex-rule", action="store_true", help="let Codex run the playbook's commands unsandboxed")
    parser.add_argument("--uninstall", action="store_true", help="remove what install wrote")


def main(args: Namespace) -> int:
    program = os.path.abspath(sys.argv[0])
    skill = _skill()
    if Path(program).name == "fusion-pipe":  # a host's shell may not have it on PATH
        skill["pipe-path.txt"] = os.fsencode(program) + b"\n"
    wanted = dict.fromkeys(skill_folders(), skill)
    if args.codex_rule or args.uninstall:
        wanted[files.user_dir("CODEX_HOME", ".codex") / "rules"] = {"fusion.rules": _rule(program)}
    if args.uninstall:
        kept = [str(path) for folder in wanted for path in _sync(folder, {})]
        lines = ["Uninstalled.", *(f"Kept {path}, which you changed." for path in kept)]
        say(args.json, {"installed": [], "kept": kept}, *lines)
        return DONE
    if foreign := [str(path) for folder, contents in wanted.items() for path in _in_the_way(folder, contents)]:
        raise FusionError(f"not installed: {listed(foreign)} is not ours, or was edited. Move it away, then repeat.")
    for folder, contents in wanted.items():
        _sync(folder, contents)
    lines = [f"Installed in {folder}" for folder in wanted]
    say(args.json, {"installed": [*map(str, wanted)]}, *lines, "Use /fusion in Claude Code, $fusion in Codex.")
    return DONE


def skill_folders() -> list[Path]:
    return [files.user_dir("CLAUDE_CONFIG_DIR", ".claude") / "skills/fusion", Path.home() / ".agents/skills/fusion"]


def why_not_current(folder: Path) -> str | None:
    if not (folder / "SKILL.md").exists():
        return "not installed"
    current = all(_hash(folder / name) == files.sha256(content) for name, content in _skill().items())
    return None if current else "edited, or from another release"


def _skill() -> dict[str, bytes]:
    return {str(path.relative_to(SKILL_DIR)): path.read_bytes() for path in SKILL_DIR.rglob("*.md")}


def _rule(program: str) -> bytes:
    programs = ["fusion-pipe", *([program] if Path(program).name == "fusion-pipe" else [])]
    pattern = json.dumps([programs, _PLAYBOOK_COMMANDS], ensure_ascii=False)
    return f'prefix_rule(pattern={pattern}, decision="allow")\n'.encode()


def _written(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _MANIFEST).read_text()))
    except OSError, ValueError, TypeError:
        return {}


def _hash(path: Path) -> str | None:
    return files.sha256(path.read_bytes()) if path.is_file() and not path.is_symlink() else None


def _in_the_way(folder: Path, contents: dict[str, bytes]) -> list[Path]:
    written = _written(folder)
    if "SKILL.md" in contents and not written and (folder.is_symlink() or folder.is_file()):
        return [folder]
    present = [name for name in contents if os.path.lexists(folder / name)]
    return [folder / n for n in present if _hash(folder / n) not in (written.get(n, ""), files.sha256(contents[n]))]


def _sync(folder: Path, contents: dict[str, bytes]) -> list[Path]:
    """Make our files in the folder be `contents`. Returns the edited ones that were left alone."""
    written, edited = _written(folder), []
    for name, content in contents.items():
        files.write(folder / name, content)
    for name in written.keys() - contents.keys():
        if _hash(folder / name) == written[name]:
            (folder / name).unlink()
        elif os.path.lexists(folder / name):
            edited.append(folder / name)
    if contents:
        files.write_json(folder / _MANIFEST, {name: files.sha256(content) for name, content in contents.items()})
    elif written:
        (folder / _MANIFEST).unlink()
    for emptied in sorted({(folder / name).parent for name in written}, reverse=True):
        with suppress(OSError):
            emptied.rmdir()
    return edited
