"""Mine regressions from git history, and measure reviews on them. docs/evidence.md has the method."""

import sys
from argparse import ArgumentParser, Namespace
from datetime import UTC, date, datetime, time
from pathlib import Path

from benchmarks.regressions import cases, labelling, mining, report, running
from benchmarks.regressions.arms import ARMS, arms_of, is_finished, reviewers_of
from benchmarks.regressions.reviewing import Bench
from benchmarks.regressions.upstream import Upstream
from fusion_pipe.errors import DONE, FAILED, INTERRUPTED, FusionError, unknown
from fusion_pipe.util import files


def mine(args: Namespace) -> int:
    since = int(datetime.combine(args.since, time(), UTC).timestamp())
    miners = [mining.Miner(Upstream(checkout), args.work / "mined", since) for checkout in args.checkouts]
    for name in args.fix:
        if not any(commit.startswith(name) for miner in miners for commit in miner.commits):
            raise FusionError(f"no checkout has a commit {name} since {args.since}. Give a hash, and not a merge's.")
    for miner in miners:
        miner.search(args.tries, args.fix)
    found = mining.cases_of(miners, args.keep)
    files.write_json(args.out, found)
    regressions = sum(bool(case.fix) for case in found)
    print(f"{args.out}: regressions {regressions}, controls {len(found) - regressions}")
    return DONE


def run(args: Namespace) -> int:
    work, arms = args.work.resolve(), arms_of(args.member, args.arms)
    benches, reviewers = [Bench(case, work) for case in _chosen(args)], reviewers_of(arms)
    if not args.report_only:
        upstreams = {repo: Upstream(args.checkouts / repo) for repo in {bench.case.repo for bench in benches}}
        reviews = (running.reviews(bench, reviewers, upstreams[bench.case.repo], args.timeout) for bench in benches)
        running.do_all([task for tasks in reviews for task in tasks], args.jobs)
        batches = labelling.batches(benches, reviewers, upstreams)
        running.do_all(list(running.labels(batches, args.labeller or args.member[0], work, args.timeout)), args.jobs)
    print("\n".join(report.lines(benches, arms)))
    return DONE if all(is_finished(bench, arms) for bench in benches) else FAILED


def _chosen(args: Namespace) -> list[cases.Case]:
    """In the order of their ids, so that the order of the prompts does not tell regressions from controls."""
    by_id = {case.id: case for case in cases.load(args.cases)}
    if strangers := set(args.only) - set(by_id):
        raise unknown("case", min(strangers), by_id)
    return [by_id[name] for name in sorted(set(args.only or by_id)) if args.half in (None, by_id[name].half)]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="python -m benchmarks.regressions", description=__doc__)
    commands = top.add_subparsers(required=True)
    miner = commands.add_parser("mine", help="find regressions and controls")
    miner.set_defaults(main=mine)
    miner.add_argument("checkouts", nargs="+", type=Path, help="clones with all history, and dependencies installed")
    miner.add_argument("--out", type=Path, required=True, help="the list of cases to write")
    miner.add_argument("--tries", type=int, default=20, help="the likeliest fixes of each repo (default: 20)")
    miner.add_argument("--fix", nargs="+", default=[], metavar="HASH", help="try these fixes too")
    miner.add_argument("--since", type=date.fromisoformat, default=date(2016, 1, 1), help="look at no older commit")
    miner.add_argument("--keep", type=positive, default=6, help="the hardest regressions of each repo (default: 6)")
    runner = commands.add_parser("run", help="review, label and report; a repeat does only what is missing")
    runner.set_defaults(main=run)
    runner.add_argument("checkouts", type=Path, help="a folder with each repo's clone, under the repo's name")
    runner.add_argument(
        "-m", "--member", action="append", required=True, help="a reviewer; the first sits in every arm"
    )
    runner.add_argument("--labeller", help="who matches findings to known bugs (default: the first reviewer)")
    runner.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS, help="default: all")
    runner.add_argument("--cases", type=Path, default=cases.MINED, help="default: those that come with the project")
    runner.add_argument("--half", choices=("A", "B"), help="only this half of the cases")
    runner.add_argument("--only", nargs="+", default=[], metavar="CASE", help="only these, by their ids in the report")
    runner.add_argument("--jobs", type=positive, default=8, help="commands at once (default: 8)")
    runner.add_argument("--timeout", type=positive, default=4 * 3600, help="seconds for a call (default: four hours)")
    runner.add_argument("--report-only", action="store_true", help="call nobody")
    for command in (miner, runner):
        command.add_argument("--work", type=Path, required=True, help="a folder for what is done so far")
    return top


if __name__ == "__main__":
    arguments = parser().parse_args()
    try:
        sys.exit(arguments.main(arguments))
    except FusionError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.code)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
