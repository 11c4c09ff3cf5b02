"""The command line, and the one place where an error becomes a message and an exit code."""

import argparse
import errno
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

import fusion_pipe
from fusion_pipe import attestation, files
from fusion_pipe.errors import FAILED, INTERRUPTED, NESTED, FusionError

DECISIONS = ("consensus", "operator_decision", "ship", "revise", "degraded", "blocked")
_TEMPLATE = "default, deep_research, code_review, creative, tool_synthesis, or a Markdown file"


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
        "--role",
        default="draft",
        metavar="NAME",
        help="draft (default), locate, review, adversarial, answer or advisor",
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

    sub = command("judge", "Fuse the run's answers into one, or rank them.", "--by codex", calls=True)
    sub.add_argument("--by", metavar="PARTICIPANT", help="default: the panel's judge, else a member")
    source = sub.add_mutually_exclusive_group()
    source.add_argument("--template", metavar="NAME", help=_TEMPLATE)
    source.add_argument("--rank", action="store_true", help="compare unnamed pairs in both orders; a flip is a tie")

    def panel_options(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--panel", metavar="NAME", help="a panel from the configuration (default: your roster)")
        sub.add_argument(
            "-m",
            "--member",
            action="append",
            default=[],
            metavar="PARTICIPANT",
            help="in place of the panel's; repeatable",
        )
        sub.add_argument(
            "--by", "--judge", metavar="PARTICIPANT", help="default: the panel's judge, else the first member"
        )
        sub.add_argument("--template", metavar="NAME", help=_TEMPLATE)
        sub.add_argument("--web-search", action="store_true", help="for the members who have it")

    sub = command(
        "ask", "Ask a panel, and stream one fused answer.", '"Why does this leak?" --file pool.py -v', calls=True
    )
    sub.add_argument("question", nargs="?", metavar="QUESTION", help="whatever is piped in is added to it")
    sub.add_argument("--prompt", metavar="FILE", help="read the question from a file")
    sub.add_argument("--file", action="append", default=[], metavar="PATH", help="include this file whole; repeatable")
    panel_options(sub)
    sub.add_argument("--quorum", type=int, metavar="N", help="once N have answered, wait only --grace for the rest")
    sub.add_argument("--grace", type=float, metavar="SECONDS", help="default: 5")
    sub.add_argument("--cache", action="store_true", help="reuse the answer to the same question, panel and tree")
    sub.add_argument("--no-repo", action="store_true", help="show participants an empty folder, not this repo")
    sub.add_argument("-v", "--verbose", action="store_true", help="also show each answer, its time, tokens and cost")

    sub = command("serve", "Serve the panels as OpenAI-compatible models.", "--port 8000", run=False, calls=True)
    sub.set_defaults(dir=None)
    sub.add_argument("--host", default="127.0.0.1", help="any but loopback needs FUSION_SERVER_API_KEY")
    sub.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes a free one")
    sub.add_argument("--max-concurrent", type=int, default=128, metavar="N", help="fusions at once (default: 128)")
    sub.add_argument("--cache", action="store_true", help="keep answers on disk, and reuse them")

    sub = command(
        "eval", "Measure whether fusion beats one model.", "gsm8k --panel budget --limit 200", run=False, calls=True
    )
    sub.add_argument(
        "dataset", metavar="DATASET", help="a file or folder; or gsm8k, humaneval, mmlu or gpqa from its hub"
    )
    panel_options(sub)
    sub.add_argument("--limit", type=int, metavar="N", help="a seeded sample of the items")
    sub.add_argument("--seed", type=int, default=0, help="for the sample and every shuffle (default: 0)")
    sub.add_argument("--samples", type=int, metavar="N", help="also fuse N samples of the best member")
    sub.add_argument("--grader", metavar="NAME", help="for every item: a built-in one, or FILE.py:FUNCTION")
    sub.add_argument("--grade-by", metavar="PARTICIPANT", help="for the `model` grader; from outside the panel")
    sub.add_argument("--trust-graders", action="store_true", help="run the Python functions that the items name")
    sub.add_argument("--concurrency", type=int, default=4, metavar="N", help="items at once (default: 4)")
    sub.add_argument(
        "--run", metavar="DIR", help="where it is saved and resumed (default: one for each dataset and panel)"
    )
    sub.add_argument("--prepare", metavar="FILE", help="only write the items as JSONL")
    sub.add_argument("--dry-run", action="store_true", help="say how many calls it would make, and make none")
    for cap in ("calls", "seconds", "dollars"):
        sub.add_argument(f"--max-{cap}", metavar="N", help=f"cap each item's {cap}")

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
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding must not lose an answer
        sys.stdout.reconfigure(errors="backslashreplace")
    attestation.take_key()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["PATH"] = files.safe_path()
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
