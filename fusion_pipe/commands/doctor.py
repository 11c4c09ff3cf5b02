import re
import shutil
import sys
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct

from fusion_pipe import config, host, selftest
from fusion_pipe.commands import add_repo, add_timeout, install, repo_of
from fusion_pipe.config import Config, roster
from fusion_pipe.errors import DONE, FAILED, WRITE_LEAK, FusionError
from fusion_pipe.model import Participant
from fusion_pipe.providers import PROVIDERS, Cli, common, lockouts, provider
from fusion_pipe.review import suites
from fusion_pipe.sandbox import tests as sandbox
from fusion_pipe.util.redact import redact
from fusion_pipe.util.text import columns, one_line, say

_FIX_SANDBOX = "sudo apt-get install bubblewrap socat; sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"


class Row(Struct):
    subject: str
    check: str
    state: str  # ok; warn, for what only limits you; fail, for what stops a run
    detail: str
    fix: str = ""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--live", action="store_true", help="also selftest the roster, all at once: one real call each")
    parser.add_argument("--panel", metavar="NAME", help="check this panel in place of the usual roster")
    add_timeout(parser)
    add_repo(parser)


def main(args: Namespace) -> int:
    host.require_outside_sandbox()
    with ThreadPoolExecutor() as pool:
        rows = [row for cli_rows in pool.map(_cli_rows, PROVIDERS) for row in cli_rows]
    more, results = _configured_rows(args)
    rows += _skill_rows() + more
    rows += [
        Row(r.call.participant, "live", "fail" if r.call.reason or r.write_leak else "ok", str(r)) for r in results
    ]
    for row in rows:
        row.detail = one_line(redact(row.detail), 500)
    cells = [
        [row.subject, row.check, row.state, f"{row.detail}  Fix: {row.fix}" if row.fix else row.detail] for row in rows
    ]
    say(args.json, {"checks": rows}, *columns(cells))
    if any(result.write_leak for result in results):
        return WRITE_LEAK
    return FAILED if any(row.state == "fail" for row in rows) else DONE


def _cli_rows(name: str) -> list[Row]:
    if not (cli := provider(name).cli):
        return []
    rows = [_version_row(name, cli)]
    if not cli.tested or not shutil.which(cli.program):
        return rows
    try:
        account = selftest.account(cli)
    except FusionError as error:
        return [*rows, Row(name, "login", "fail", str(error))]
    rows.append(
        Row(name, "login", "ok", f"bills {account}")
        if account
        else Row(name, "login", "warn", "not logged in", cli.login)
    )
    fix = _FIX_SANDBOX if sys.platform == "linux" else ""
    if problem := provider(name).why_unconfined():
        rows.append(
            Row(name, "sandbox", "warn", f"it could read your files, so it sits only if you name it: {problem}", fix)
        )
    elif provider(name).spikes:
        problem = cli.sandbox_problem()
        rows.append(Row(name, "sandbox", "warn", problem, fix) if problem else Row(name, "sandbox", "ok", "works"))
    return rows


def _version_row(name: str, cli: Cli) -> Row:
    reinstall = f"{cli.install}@{cli.tested}" if cli.tested else cli.install
    if not shutil.which(cli.program):
        return Row(name, "version", "warn", "not installed" if cli.tested else "not installed; unverified", reinstall)
    found = re.search(r"\d+\.\d+\.\d+\S*", common.ask(cli.program, "--version") or "")
    version = found[0] if found else "no version reported"
    if not cli.tested:
        return Row(
            name, "version", "warn", f"{version}; unverified: never run by this project", f"fusion-pipe selftest {name}"
        )
    if version != cli.tested:
        return Row(name, "version", "warn", f"{version}; tested with {cli.tested}", f"if a call fails, {reinstall}")
    return Row(name, "version", "ok", f"{version}, as tested")


def _skill_rows() -> list[Row]:
    rows = []
    for folder in install.skill_folders():
        if problem := install.why_not_current(folder):
            rows.append(Row("skill", "install", "warn", f"{folder}: {problem}", "fusion-pipe install"))
        else:
            rows.append(Row("skill", "install", "ok", str(folder)))
    return rows


def _configured_rows(args: Namespace) -> tuple[list[Row], list[selftest.Result]]:
    try:
        settings = config.load(repo_of(args), args.timeout)
        for name in settings.roster:
            roster.participant(name, settings)
        for panel in settings.panels.values():
            roster.seated(panel.members, settings)
            roster.participant(panel.judge or "claude", settings)
    except FusionError as error:
        return [Row("configuration", "valid", "fail", str(error))], []
    of_roster, ready = _roster_rows(settings, args.panel)
    rows = [Row("configuration", "valid", "ok", "valid"), *_review_rows(settings, repo_of(args)), *of_roster]
    return rows, selftest.call_all(ready, settings) if args.live and ready else []


def _review_rows(settings: Config, repo: Path) -> list[Row]:
    """Without these, reviewers' proofs cannot be run."""
    why = sandbox.why_none(settings)
    rows = [Row("review", "sandbox", "warn" if why else "ok", why or sandbox.kind(settings) or "")]
    try:
        found = suites.configured(settings) or suites.detected_in_repo(repo, bool(settings.sandbox.image))
    except FusionError as error:
        return [*rows, Row("review", "checks", "warn", str(error))]
    if not found:
        return [*rows, Row("review", "checks", "warn", "no tests were found", "add your test command under `checks:`")]
    return rows + [Row("review", "checks", "warn" if suite.missing else "ok", str(suite)) for suite in found]


def _roster_rows(settings: Config, panel: str | None) -> tuple[list[Row], list[Participant]]:
    """And the members that are worth a real call."""
    try:
        members = roster.choose([], panel, settings) if panel else roster.usual(settings)
    except FusionError as error:
        if error.reason != "auth":
            return [Row("roster", "usable", "fail", str(error))], []
        fix = "log in to a CLI, as above; or set `roster:` in the configuration"
        return [Row("roster", "usable", "fail", "no model CLI is logged in", fix)], []
    rows, ready = [], []
    for member in members:
        if problem := selftest.why_unusable(member, settings):
            has_backup = member.backup and not selftest.why_unusable(member.backup, settings)
            rows.append(Row(member.name, "roster", "warn" if has_backup else "fail", problem))
            continue
        rows.append(_seat_row(member))
        if "#" not in member.name:  # a second sample would prove nothing more
            ready.append(member)
    return rows, ready


def _seat_row(member: Participant) -> Row:
    if lockout := lockouts.current(member):
        return Row(
            member.name, "roster", "warn", str(lockout), f"if it works again, fusion-pipe selftest {member.name}"
        )
    return Row(member.name, "roster", "ok", f"family {member.family}")
