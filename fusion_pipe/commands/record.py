import os
from argparse import Namespace

from fusion_pipe import copies, coverage, files, plans, receipt, report
from fusion_pipe.commands import own_run_of
from fusion_pipe.drift import refresh_drift
from fusion_pipe.errors import DONE, FAILED, RUNNING, WRITE_LEAK, FusionError
from fusion_pipe.files import Json
from fusion_pipe.redact import redact
from fusion_pipe.runs import Run
from fusion_pipe.text import plain, unique


def main(args: Namespace) -> int:
    run = own_run_of(args)
    _require_idle(run.load())
    copies.check(run)
    refresh_drift(run)
    with run.edit() as status:
        _require_idle(status)
        plan, content = _latest_plan(run, status, args.plan)
        if args.decision == "consensus" and (facts := receipt.against_consensus(run, status, plan)):
            remedy = "Repeat the step that is missing, vote again, or record another decision."
            code = WRITE_LEAK if status["write_leak"] else FAILED
            raise FusionError(f"this is no consensus: {'; '.join(facts)}. {remedy}", code)
        _keep_earlier(run)
        if content:
            files.write(run.path / "plan.md", (run.path / plans.keep(run, content)["file"]).read_bytes())
        reason = args.reason and redact(plain(args.reason))[0]
        written = receipt.build(run, status, args.decision, reason, plan)
        files.write_json(run.path / receipt.NAME, written)
    lines = [f"{args.decision}: {run.path / receipt.NAME}", *([f"plan: {run.path / 'plan.md'}"] if content else [])]
    lines += report.standing_lines(status)
    if status["votes"]["plan"] not in (None, plan):
        lines.append("This plan is not the text that was voted on; the receipt says so.")
    report.say(args.json, written, *lines)
    return DONE


def _require_idle(status: Json) -> None:
    if status["running"]:
        raise FusionError("the run is still going. Wait with `status --wait`, or `cancel` it.", RUNNING)


def _latest_plan(run: Run, status: Json, named: str | None) -> tuple[str | None, bytes | None]:
    """Its hash and content: the named file, else the voted one as it is now, else the run's copy of that."""
    vote = status["rounds"].get(coverage.latest_rounds(status).get("vote"))
    if path := named or (vote and os.path.isfile(vote["plan_file"] or "") and vote["plan_file"]):
        content = files.read_input(path)
        plans.text_of(content, path)
        return files.sha256(content), content
    return (vote["plan"], run.sealed(vote["plan_copy"]["file"], vote["plan_copy"]["sha256"])) if vote else (None, None)


def _keep_earlier(run: Run) -> None:
    if (plan := run.path / "plan.md").is_file():
        plans.keep(run, plan.read_bytes())
    if (earlier := run.path / receipt.NAME).is_file():
        name = unique("receipt", (path.stem for path in run.path.glob("receipts/*.json")))
        files.write(run.path / f"receipts/{name}.json", earlier.read_bytes())
