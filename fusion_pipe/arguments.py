"""Every command's arguments. `--help`, shell completion and docs/reference.md are made from these."""

from argparse import ArgumentParser
from collections.abc import Callable

import fusion_pipe

DECISIONS = ("consensus", "operator_decision", "ship", "revise", "degraded", "blocked")
_Adder = Callable[[ArgumentParser], None]
_COMMANDS: dict[str, tuple[str, str, tuple[_Adder, ...]]] = {}


def build_parser(first_word: str | None = None) -> ArgumentParser:
    """Given the first word of a command line, only what that line needs."""
    parser = ArgumentParser(
        prog="fusion-pipe",
        description=fusion_pipe.__doc__,
        epilog="Exit codes: 0 done; 1 a call or check failed; 2 refused before any call; 3 write leak; "
        "4 still running; 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"fusion-pipe {fusion_pipe.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in [first_word] if first_word and first_word in _COMMANDS else _COMMANDS:
        summary, example, adders = _COMMANDS[name]
        epilog = f"Example: fusion-pipe {name} {example}"
        sub = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        for add in adders:
            add(sub)
    return parser


def subcommands(parser: ArgumentParser) -> dict[str, ArgumentParser]:
    return next(action.choices for action in parser._actions if isinstance(action.choices, dict))


def _command(summary: str, example: str, *shared: _Adder) -> Callable[[_Adder], None]:
    return lambda own: _COMMANDS.update({own.__name__.strip("_"): (summary, example, (own, *shared, _json))})


def _option(sub: ArgumentParser, spelling: str, help: str, **more: object) -> None:
    """As usage shows it: `TASK`, `--all`, `-m --member NAME`, or `--file PATH...` for one that can be repeated."""
    flags = [word for word in spelling.split() if word[0] == "-"]
    value = "".join(word for word in spelling.split() if word[0] != "-")
    if not flags:
        more = {"nargs": "*" if "..." in value else "?" if "[" in value else None} | more
        flags, value = [value.strip("[].").lower() + "s" * ("..." in value)], value.strip("[].")
    elif "..." in value:
        more, value, help = {"action": "append", "default": []} | more, value.strip("."), f"{help}; repeatable"
    more |= {"metavar": value} if value else {"action": "store_true"}
    sub.add_argument(*flags, help=help, **more)  # type: ignore[arg-type]


def _json(sub: ArgumentParser) -> None:
    _option(sub, "--json", "print the result as JSON")


def _repo(sub: ArgumentParser) -> None:
    _option(sub, "--dir REPO", "the repo (default: the current folder)", default=".")


def _run(sub: ArgumentParser) -> None:
    _option(sub, "--run DIR", "the run (default: a new one for a task, else your latest)")
    _repo(sub)


def _timeout(sub: ArgumentParser) -> None:
    _option(sub, "--timeout SECONDS", "for each call (default: 1800)")


def _caps(sub: ArgumentParser, whose: str = "the whole run's") -> None:
    _option(sub, "--dry-run", "show the calls, and make none")
    for cap in ("calls", "seconds", "dollars"):
        _option(sub, f"--max-{cap} N", f"cap {whose} {cap}")
    _timeout(sub)


def _round(sub: ArgumentParser) -> None:
    _option(sub, "--detach", "go on in the background, and exit 4")
    _caps(sub)
    _run(sub)


def _judging(sub: ArgumentParser) -> None:
    _option(sub, "--by --judge PARTICIPANT", "the judge (default: the panel's, else a member)")
    _option(sub, "--template NAME", "default, deep_research, code_review, creative, tool_synthesis, or a Markdown file")


def _panel(sub: ArgumentParser) -> None:
    _option(sub, "--panel NAME", "a panel from the configuration (default: your roster)")
    _option(sub, "-m --member PARTICIPANT...", "in place of the panel's")
    _judging(sub)
    _option(sub, "--web-search", "for the members who have it")


@_command("Start a run: freeze the repo and write brief.md.", '"Add rate limits" --file api.py', _run)
def _brief(sub: ArgumentParser) -> None:
    _option(sub, "[TASK]", "what is wanted, in the user's words")
    _option(sub, "--prompt FILE", "read the task from a file, or - for stdin")
    _option(sub, "--file PATH...", "include this file whole")
    _option(sub, "--focus TEXT", "what to look at most closely")
    _option(sub, "--diff BASE", "review the uncommitted work, all since BASE, or A..B", nargs="?", const="")
    _option(sub, "--author PARTICIPANT", "who wrote the work, or `human`; that model does not review it")
    _option(sub, "--preset NAME", "how hard to review: fast, budget, balanced, high, adaptive")
    _option(sub, "--pack NAME...", "expertise, such as security")
    _option(sub, "--after RUN", "carry that review's findings forward, and rerun their proofs")


@_command("Call everyone at once, blind.", 'claude codex --task "Add rate limits"', _round)
def _fan(sub: ArgumentParser) -> None:
    _option(sub, "[PARTICIPANT...]", "such as claude, codex@high or deepseek")
    _option(sub, "--panel NAME", "a panel from the configuration")
    _option(sub, "--role NAME", "draft (default), locate, review, adversarial, answer or advisor", default="draft")
    _option(sub, "--task TEXT", "start a run with this task")
    _option(sub, "--prompt FILE", "send this file in place of the template and the brief")
    _option(sub, "--web-search", "for those who have it")


@_command("Have each draft, or serious finding, checked by another.", "--all", _round)
def _cross(sub: ArgumentParser) -> None:
    _option(sub, "[ID...]", "in a review: the findings to challenge (default: the serious ones that no test confirms)")
    _option(sub, "--all", "everyone checks every other draft")
    _option(sub, "--by PARTICIPANT", "in a review: who challenges the findings")
    _option(sub, "--rebut", "in a review: let challenged findings be defended, once")
    _option(sub, "--seed N", "for the pairing (default: the run's)", type=int)


@_command("Everyone votes on that exact text.", "proposal.md", _round)
def _vote(sub: ArgumentParser) -> None:
    _option(sub, "PLAN", "the plan's file")
    _option(sub, "--without PARTICIPANT...", "leave out, which degrades the run")


@_command("Test one claim in a throwaway copy.", '"The cache survives a fork" --by codex', _round)
def _spike(sub: ArgumentParser) -> None:
    _option(sub, "[HYPOTHESIS]", "one claim that can be false, and how to test it")
    _option(sub, "--prompt FILE", "read the hypothesis from a file")
    _option(sub, "--by PARTICIPANT", "default: the first on the roster that can")
    _option(sub, "--evidence FILE", "file the host's own experiment; nobody is called")


@_command("Run trusted commands, and reviewers' proofs, on throwaway copies.", "unit F2", _run)
def _check(sub: ArgumentParser) -> None:
    _option(sub, "[ID...]", "checks, and findings with a proof (default: all)")
    _option(sub, "--timeout SECONDS", "for each run of a command (default: 600)")
    _option(sub, "--detach", "go on in the background, and exit 4")


@_command("Fuse the run's answers into one, or rank them.", "--by codex", _judging, _round)
def _judge(sub: ArgumentParser) -> None:
    _option(sub, "--rank", "compare unnamed pairs in both orders; a flip is a tie")


@_command("Gather the run's answers in aggregate.md, or in a report.", "--format html", _run)
def _collect(sub: ArgumentParser) -> None:
    _option(sub, "--blind", "hide who wrote what")
    formats = "md (default); html also writes report.html, and sarif a review's findings.sarif"
    _option(sub, "--format FORMAT", formats, choices=["md", "html", "sarif"], default="md")


@_command("Write the receipt, unless the files contradict it.", "consensus", _run)
def _record(sub: ArgumentParser) -> None:
    _option(sub, "DECISION", ", ".join(DECISIONS), choices=DECISIONS)
    _option(sub, "--reason TEXT", "why, or what the operator chose")
    _option(sub, "--dispositions FILE", "in a review: default RUN/dispositions.yaml")
    _option(sub, "--plan FILE", "the final plan (default: the file last voted on)")


@_command("Check a run against its receipt.", "--require consensus", _run)
def _verify(sub: ArgumentParser) -> None:
    _option(sub, "--require DECISION", "fail unless this was decided", choices=DECISIONS)


@_command("Ask a panel, and stream one fused answer.", '"Why does this leak?" --file pool.py -v', _panel, _round)
def _ask(sub: ArgumentParser) -> None:
    _option(sub, "[QUESTION]", "whatever is piped in is added to it")
    _option(sub, "--prompt FILE", "read the question from a file")
    _option(sub, "--file PATH...", "include this file whole")
    _option(sub, "--quorum N", "once N have answered, wait only --grace for the rest", type=int)
    _option(sub, "--grace SECONDS", "default: 5", type=float)
    _option(sub, "--cache", "reuse the answer to the same question, panel and tree")
    _option(sub, "--no-repo", "show participants an empty folder, not this repo")
    _option(sub, "-v --verbose", "also show each answer, its time, tokens and cost")


@_command("Serve the panels as OpenAI-compatible models.", "--port 8000", _timeout)
def _serve(sub: ArgumentParser) -> None:
    _option(
        sub, "--host ADDRESS", "default: 127.0.0.1; any but loopback needs FUSION_SERVER_API_KEY", default="127.0.0.1"
    )
    _option(sub, "--port N", "default: 8000; 0 takes a free one", type=int, default=8000)
    _option(sub, "--dir REPO", "let agents read this repo (default: an empty folder)")
    _option(sub, "--max-concurrent N", "requests at once (default: 128)", type=int, default=128)
    _option(sub, "--cache", "keep answers on disk, and reuse them")


@_command("Measure whether fusion beats one model.", "gsm8k --panel budget --limit 200", _panel, _repo)
def _eval(sub: ArgumentParser) -> None:
    _option(sub, "DATASET", "a file or folder; or gsm8k, humaneval, mmlu or gpqa from its hub")
    _option(sub, "--limit N", "a seeded sample of the items", type=int)
    _option(sub, "--seed N", "for the sample and every shuffle (default: 0)", type=int, default=0)
    _option(sub, "--samples N", "also fuse N samples of the best member", type=int)
    _option(sub, "--grader NAME", "for every item: a built-in one, or FILE.py:FUNCTION")
    _option(sub, "--grade-by PARTICIPANT", "for the `model` grader; from outside the panel")
    _option(sub, "--trust-graders", "run the Python functions that the items name")
    _option(sub, "--concurrency N", "items at once (default: 4)", type=int, default=4)
    _option(sub, "--run DIR", "where it is saved and resumed (default: one for each dataset and panel)")
    _option(sub, "--prepare FILE", "only write the items as JSONL")
    _caps(sub, "each item's")


@_command("Show how a run stands.", "--wait 100", _run)
def _status(sub: ArgumentParser) -> None:
    _option(sub, "--wait SECONDS", "wait this long for it to finish", type=float, default=0)


@_command("List your runs in this repo, newest first.", "--limit 5", _repo)
def _runs(sub: ArgumentParser) -> None:
    _option(sub, "--limit N", "default: 20; 0 lists all", type=int, default=20)


@_command("Stop a run's calls. Finished answers stay.", "--run runs/20270104-101500", _run)
def _cancel(sub: ArgumentParser) -> None:
    pass


@_command("Delete idle copies. Answers go only with --answers.", "--answers --older-than 30", _run)
def _cleanup(sub: ArgumentParser) -> None:
    _option(sub, "--answers", "delete whole runs: --run, or those --older-than")
    _option(sub, "--older-than DAYS", "with --answers: your runs in this repo", type=float)


@_command("Make one real call that must read a file.", "codex", _timeout, _repo)
def _selftest(sub: ArgumentParser) -> None:
    _option(sub, "PARTICIPANT", "such as codex")


@_command("Check the CLIs, the skill and the configuration.", "--live", _timeout, _repo)
def _doctor(sub: ArgumentParser) -> None:
    _option(sub, "--live", "also selftest the roster, all at once: one real call each")
    _option(sub, "--panel NAME", "check this panel in place of the usual roster")


@_command("List the panels: members, what is usable here, and cost.", "--json", _repo)
def _panels(sub: ArgumentParser) -> None:
    pass


@_command("Install the skill for Claude Code and Codex.", "--codex-rule")
def _install(sub: ArgumentParser) -> None:
    _option(sub, "--codex-rule", "let Codex run the playbook's commands unsandboxed")
    _option(sub, "--uninstall", "remove what install wrote")


@_command("Trust this repo, and its fusion.yaml as it is now.", "--revoke", _repo)
def _trust(sub: ArgumentParser) -> None:
    _option(sub, "--revoke", "take the trust back")


@_command("Print a script that completes commands and options.", "bash")
def _completion(sub: ArgumentParser) -> None:
    _option(sub, "SHELL", "bash, zsh or fish", choices=["bash", "zsh", "fish"])
