from argparse import ArgumentParser, Namespace

import anyio

from fusion_pipe import config, rounds
from fusion_pipe.commands import _calling, add_run, own_run_of
from fusion_pipe.config import schema
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.review import evidence, findings, records, suites
from fusion_pipe.review.suites import Suite
from fusion_pipe.run import report, runner


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="checks, and findings with a proof (default: all)")
    parser.add_argument("--timeout", metavar="SECONDS", help="for each run of a command (default: 600)")
    _calling.add_detach(parser)
    add_run(parser)


@_calling.detachable
def main(args: Namespace) -> int:
    run = own_run_of(args)
    run.require_idle()
    rounds.require_able_to_call()
    settings = config.load(run.repo)
    settings.budget = config.overlaid(settings.budget, run.load().budget)
    timeout = schema.convert(args.timeout, float, "--timeout") if args.timeout else None
    findings.gather(run)
    kept = records.read(run.load())
    with runner.holding(run, settings) as store, store.held:
        copy = store.shared_workspace().copy
        known = suites.required(run, copy, settings, list(kept.review.files))
        wanted, ids = _chosen(args.ids, known, [finding.id for finding in kept.findings if finding.proofs])
        collector = evidence.Collector(store, copy, timeout)

        async def work() -> None:
            async with anyio.create_task_group() as group:
                group.start_soon(collector.check_all, wanted)
                group.start_soon(collector.prove_all, ids)
            collector.end()

        collector.begin()
        runner.supervise(store, work, shows_table=False)
    return report.show(run, args.json, ["check"])


def _chosen(named: list[str], known: list[Suite], with_proof: list[str]) -> tuple[list[Suite], list[str]]:
    names = [*(suite.name for suite in known), *with_proof]
    for name in set(named).difference(names):
        raise unknown("check, or finding with a proof,", name, names)
    if not names:
        raise FusionError(
            "there is nothing to run: no tests were found. Name a command under `checks:` in the configuration."
        )
    chosen = named or names
    return [suite for suite in known if suite.name in chosen], [name for name in with_proof if name in chosen]
