"""The command line, and the one place where an error becomes a message and an exit code."""

import argparse
import errno
import importlib
import os
import signal
import sys
from collections.abc import Sequence

import fusion_pipe
from fusion_pipe import attestation
from fusion_pipe.errors import FAILED, INTERRUPTED, NESTED, FusionError

DECISIONS = ("consensus", "operator_decision", "ship", "revise", "degraded", "blocked")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fusion-pipe",
        description=fusion_pipe.__doc__,
        epilog="Exit codes: 0 done; 1 a call or check failed; 2 refused before any call; 3 write leak; "
        "4 still running; 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"fusion-pipe {fusion_pipe.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, example: str, run: bool = True, calls: bool = False
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=summary, epilog=f"Example: fusion-pipe {name} {example}", allow_abbrev=False
        )
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        if name != "install":
            sub.add_argument("--dir", default=".", metavar="REPO", help="the repo (default: the current folder)")
        if run:
            sub.add_argument("--run", metavar="DIR", help="the run (default: a new one for a task, else your latest)")
        if calls:
            sub.add_argument("--timeout", metavar="SECONDS", help="for each call (default: 1800)")
        if calls and run:
            sub.add_argument("--detach", action="store_true", help="go on in the background, and exit 4")
            sub.add_argument("--dry-run", action="store_true", help="show the calls, and make none")
            for cap in ("calls", "seconds", "dollars"):
                sub.add_argument(f"--max-{cap}", metavar="N", help=f"cap the whole run's {cap}")
        return sub

    sub = command("brief", "Start a run: freeze the repo and write brief.md.", '"Add rate limits" --file api.py')
    sub.add_argument("task", nargs="?", metavar="TASK")
    sub.add_argument("--prompt", metavar="FILE", help="read the task from a file, or - for stdin")
    sub.add_argument("--file", action="append", default=[], metavar="PATH", help="include this file whole; repeatable")
    sub.add_argument("--focus", metavar="TEXT", help="what to look at most closely")
    sub.add_argument(
        "--diff", nargs="?", const="", metavar="BASE", help="review the uncommitted work, all since BASE, or A..B"
    )
    sub.add_argument(
        "--author", metavar="PARTICIPANT", help="who wrote the work, or `human`; that model does not review it"
    )
    sub.add_argument("--preset", metavar="NAME", help="how hard to review: fast, budget, balanced, high, adaptive")
    sub.add_argument(
        "--pack", action="append", default=[], metavar="NAME", help="expertise, such as security; repeatable"
    )
    sub.add_argument("--after", metavar="RUN", help="carry that review's findings forward, and rerun their proofs")

    sub = command("fan", "Call everyone at once, blind.", 'claude codex --task "Add rate limits"', calls=True)
    sub.add_argument("participants", nargs="*", metavar="PARTICIPANT", help="such as claude, codex@high or deepseek")
    sub.add_argument("--panel", metavar="NAME", help="a panel from the configuration")
    sub.add_argument(
        "--role", default="draft", metavar="NAME", help="draft (default), locate, review, adversarial or advisor"
    )
    source = sub.add_mutually_exclusive_group()
    source.add_argument("--task", metavar="TEXT", help="start a run with this task")
    source.add_argument("--prompt", metavar="FILE", help="send this file in place of the template and the brief")
    sub.add_argument("--web-search", action="store_true", help="for those who have it")

    sub = command("cross", "Have each draft, or serious finding, checked by another.", "--all", calls=True)
    sub.add_argument("--all", action="store_true", help="everyone checks every other draft")
    sub.add_argument("--by", metavar="PARTICIPANT", help="in a review: who challenges the findings")
    sub.add_argument("--rebut", action="store_true", help="in a review: let challenged findings be defended, once")
    sub.add_argument("--seed", type=int, help="for the pairing (default: the run's)")

    sub = command("vote", "Everyone votes on that exact text.", "proposal.md", calls=True)
    sub.add_argument("plan", metavar="PLAN", help="the plan's file")
    sub.add_argument(
        "--without", action="append", default=[], metavar="PARTICIPANT", help="leave out; degrades the run"
    )

    sub = command("spike", "Test one claim in a throwaway copy.", '"The cache survives a fork" --by codex', calls=True)
    sub.add_argument("hypothesis", nargs="?", metavar="HYPOTHESIS")
    sub.add_argument("--prompt", metavar="FILE", help="read the hypothesis from a file")
    source = sub.add_mutually_exclusive_group()
    source.add_argument("--by", metavar="PARTICIPANT", help="default: the first on the roster that can")
    source.add_argument("--evidence", metavar="FILE", help="file the host's own experiment; nobody is called")

    sub = command("check", "Run trusted commands, and reviewers' proofs, on throwaway copies.", "unit F2")
    sub.add_argument("ids", nargs="*", metavar="ID", help="checks, and findings with a proof (default: all)")
    sub.add_argument("--timeout", metavar="SECONDS", help="for each run of a command (default: 600)")
    sub.add_argument("--detach", action="store_true", help="go on in the background, and exit 4")

    sub = command("judge", "Rank the drafts, as unnamed pairs in both orders.", "--rank --by codex", calls=True)
    sub.add_argument("--rank", action="store_true", required=True, help="a pair whose winner flips is a tie")
    sub.add_argument("--by", metavar="PARTICIPANT", help="default: the panel's judge, else one who wrote neither")

    sub = command("collect", "Gather the run's answers in aggregate.md.", "--blind")
    sub.add_argument("--blind", action="store_true", help="hide who wrote what")
    sub.add_argument("--format", choices=["md", "sarif"], default="md", help="sarif also writes findings.sarif")

    sub = command("record", "Write the receipt, unless the files contradict it.", "consensus")
    sub.add_argument("decision", choices=DECISIONS, metavar="DECISION", help=", ".join(DECISIONS))
    sub.add_argument("--reason", metavar="TEXT", help="why, or what the operator chose")
    sub.add_argument("--dispositions", metavar="FILE", help="in a review: default RUN/dispositions.yaml")
    sub.add_argument("--plan", metavar="FILE", help="the final plan (default: the file last voted on)")

    sub = command("verify", "Check a run against its receipt.", "--require consensus")
    sub.add_argument("--require", choices=DECISIONS, metavar="DECISION", help="fail unless this was decided")

    sub = command("status", "Show how a run stands.", "--wait 100")
    sub.add_argument("--wait", type=float, default=0, metavar="SECONDS", help="wait this long for it to finish")

    command("cancel", "Stop a run's calls. Finished answers stay.", "--run runs/20270104-101500")

    sub = command("cleanup", "Delete idle copies. Answers go only with --answers.", "--answers --older-than 30")
    sub.add_argument("--answers", action="store_true", help="delete whole runs: --run, or those --older-than")
    sub.add_argument("--older-than", type=float, metavar="DAYS", help="with --answers: your runs in this repo")

    sub = command("selftest", "Make one real call that must read a file.", "codex", run=False, calls=True)
    sub.add_argument("participant", metavar="PARTICIPANT")

    sub = command("doctor", "Check the CLIs, the skill and the configuration.", "--live", run=False, calls=True)
    sub.add_argument("--live", action="store_true", help="also selftest the roster, all at once: one real call each")
    sub.add_argument("--panel", metavar="NAME", help="check this panel in place of the usual roster")

    command("panels", "List the panels: members, what is usable here, and cost.", "--json", run=False)

    sub = command("install", "Install the skill for Claude Code and Codex.", "--codex-rule", run=False)
    sub.add_argument("--codex-rule", action="store_true", help="let Codex run the playbook's commands unsandboxed")
    sub.add_argument("--uninstall", action="store_true", help="remove what install wrote")

    sub = command("trust", "Trust this repo, and its fusion.yaml as it is now.", "--revoke", run=False)
    sub.add_argument("--revoke", action="store_true", help="take the trust back")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    attestation.take_key()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # With `.` on PATH, a repo could supply its own `git` or `claude`.
    os.environ["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    try:
        if "FUSION_PARTICIPANT" in os.environ:
            raise FusionError(NESTED)
        return int(importlib.import_module(f"fusion_pipe.commands.{args.command}").main(args))
    except FusionError as error:
        return _fail(str(error), error.code)
    except KeyboardInterrupt:
        return _fail("interrupted. Repeat the command to call only who is missing.", INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return _fail(f"{error}. {'Free some space' if full else 'Check that path'}, then repeat the command.", FAILED)


def _fail(message: str, code: int) -> int:
    from fusion_pipe.redact import redact
    from fusion_pipe.text import note

    note(f"fusion-pipe: {redact(message)[0]}")
    return code
