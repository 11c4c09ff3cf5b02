import json
from argparse import Namespace

from fusion_pipe.base import files
from fusion_pipe.base.errors import DONE, FAILED, RUNNING, WRITE_LEAK, FusionError
from fusion_pipe.base.text import note, say
from fusion_pipe.commands import run_of
from fusion_pipe.reports import aggregate, report
from fusion_pipe.reports.view import View
from fusion_pipe.store import coverage
from fusion_pipe.store.receipt import REPORTS


def main(args: Namespace) -> int:
    run = run_of(args)
    status = run.load()
    if not (is_review := report.is_review(status)) and args.format == "sarif":
        raise FusionError("SARIF is for a review's findings. Run `fan --role review` first.")
    if not status["rounds"] and not is_review:
        raise FusionError("this run has nothing to collect. Run `fan` first.")
    if is_review and run.is_own and not status["running"]:
        from fusion_pipe.review import dispositions, findings

        findings.gather(run)
        with files.locked(run.path):
            dispositions.prepare(run, run.load())
    with run.edit() as status:
        view = View(run, status, args.blind)
        written = {"aggregate": aggregate.render(view)} | _other_report(view, args.format)
        for kind, content in written.items():
            files.write(run.path / REPORTS[kind], content)
            status[kind] = files.sha256(content)
    note("\n".join(report.standing_lines(status)))
    paths = {kind: str(run.path / REPORTS[kind]) for kind in written}
    say(args.json, {"run": str(run.path), **paths, "coverage": status["coverage"]}, [*paths.values()][-1])
    if status["running"]:
        note("The run is still going, so this is not all of it.")
        return RUNNING
    if not any(map(coverage.answers_of, status["rounds"].values())):
        note("Nobody has answered. See why with: fusion-pipe status")
        return FAILED
    return WRITE_LEAK if status["write_leak"] else DONE


def _other_report(view: View, kind: str) -> dict[str, str]:
    if kind == "html":
        from fusion_pipe.reports import page

        return {kind: page.render(view)}
    if kind == "sarif":
        from fusion_pipe.reports import sarif

        return {kind: json.dumps(sarif.build(view.status), indent=1) + "\n"}
    return {}
