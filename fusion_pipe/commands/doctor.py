import re
import shutil
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fusion_pipe.base.errors import DONE, FAILED, WRITE_LEAK, FusionError
from fusion_pipe.base.redact import redact
from fusion_pipe.base.text import columns, listed, one_line, say
from fusion_pipe.calling.calls import Participant
from fusion_pipe.commands import install, repo_of
from fusion_pipe.play import admission, host, probing
from fusion_pipe.providers import PROVIDERS, basics, provider
from fusion_pipe.reports import report
from fusion_pipe.review import jail
from fusion_pipe.settings import config, roster
from fusion_pipe.settings.config import Config

_MEND_SANDBOX = "sudo apt-get install bubblewrap socat; sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"


class Row(NamedTuple):
    subject: str
    check: str
    state: str  # ok; warn, for what only limits you; fail, for what stops a run
    detail: str
    fix: str = ""


def main(args: Namespace) -> int:
    host.require_outside_sandbox()
    with ThreadPoolExecutor() as pool:
        checked = pool.map(_cli_rows, [kind for kind in PROVIDERS if provider(kind).cli])
    rows = [*(row for cli_rows in checked for row in cli_rows), *_skill_rows()]
    try:
        settings = config.load(repo_of(args), args.timeout)
        for name in settings.roster:
            roster.participant(name, settings)
        for panel in settings.panels.values():
            roster.seated(panel["members"], settings)
            roster.participant(panel.get("judge", "claude"), settings)
    except FusionError as error:
        rows.append(Row("configuration", "valid", "fail", str(error)))
    else:
        rows += [Row("configuration", "valid", "ok", "valid"), *_review_rows(settings), *_roster_rows(settings, args)]
    rows = [row._replace(detail=one_line(redact(row.detail)[0], 500)) for row in rows]
    table = columns([[*row[:3], row.detail + (f"  Fix: {row.fix}" if row.fix else "")] for row in rows])
    say(args.json, {"checks": [row._asdict() for row in rows]}, *table)
    leaked = any(row.detail.startswith("WRITE LEAK") for row in rows)
    return WRITE_LEAK if leaked else FAILED if any(row.state == "fail" for row in rows) else DONE


def _cli_rows(name: str) -> list[Row]:
    cli = provider(name).cli
    assert cli
    reinstall = f"{cli.install}@{cli.tested}" if cli.tested else cli.install
    if not shutil.which(cli.program):
        return [Row(name, "version", "warn", "not installed" + ("" if cli.tested else "; unverified"), reinstall)]
    found = re.search(r"\d+\.\d+\.\d+\S*", basics.ask(cli.program, "--version") or "")
    version = found[0] if found else "no version reported"
    if not cli.tested:
        return [
            Row(
                name,
                "version",
                "warn",
                f"{version}; unverified: never run by this project",
                f"fusion-pipe selftest {name}",
            )
        ]
    rows = [Row(name, "version", "ok", f"{version}, as tested")]
    if version != cli.tested:
        rows = [Row(name, "version", "warn", f"{version}; tested with {cli.tested}", f"if a call fails, {reinstall}")]
    try:
        account = admission.account(cli)
    except FusionError as error:
        return [*rows, Row(name, "login", "fail", str(error))]
    rows.append(
        Row(name, "login", "ok", f"bills {account}")
        if account
        else Row(name, "login", "warn", "not logged in", cli.login)
    )
    if not provider(name).spikes:
        return rows
    problem, mend = cli.sandbox_problem(), _MEND_SANDBOX if sys.platform == "linux" else ""
    return [*rows, Row(name, "sandbox", "warn", problem, mend) if problem else Row(name, "sandbox", "ok", "works")]


def _skill_rows() -> list[Row]:
    states = {str(folder): install.state(folder) for folder in install.skill_folders()}
    return [
        Row(
            "skill",
            "install",
            *(("ok", folder) if state == "installed" else ("warn", f"{folder}: {state}", "fusion-pipe install")),
        )
        for folder, state in states.items()
    ]


def _review_rows(settings: Config) -> list[Row]:
    """Without these, reviewers' proofs cannot be run."""
    kind, checks = jail.kind(settings), listed(settings.checks)
    return [
        Row("review", "sandbox", *(("ok", kind) if kind else ("warn", jail.why_none(settings)))),
        Row(
            "review",
            "checks",
            *(("ok", checks) if checks else ("warn", "none", "add your test command under `checks:`")),
        ),
    ]


def _roster_rows(settings: Config, args: Namespace) -> list[Row]:
    try:
        members = roster.choose([], args.panel, settings)
    except FusionError as error:
        return [
            Row(
                "roster",
                "usable",
                "fail",
                str(error).partition(" See `")[0],
                "" if args.panel else "log in to a CLI, as above; or set `roster:` in the configuration",
            )
        ]
    rows, ready = [], list[Participant]()
    for member in members:
        problem = admission.obstacle(member, settings)
        covered = member.backup and not admission.obstacle(member.backup, settings)
        state = "ok" if not problem else "warn" if covered else "fail"
        rows.append(Row(member.name, "roster", state, problem or f"family {member.family}"))
        ready += [] if problem or "#" in member.name else [member]  # a second sample would prove nothing more
    for call in probing.selftest(ready, settings) if args.live and ready else []:
        rows.append(
            Row(
                call["participant"],
                "live",
                "fail" if call["reason"] or call["write_leak"] else "ok",
                report.selftest_line(call),
            )
        )
    return rows
