import os
from argparse import Namespace
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import DONE, FAILED, WRITE_LEAK, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.redact import clean
from fusion_pipe.base.text import say, unique
from fusion_pipe.commands import own_run_of
from fusion_pipe.frozen import copies
from fusion_pipe.frozen.drift import refresh_drift
from fusion_pipe.reports import report
from fusion_pipe.review import dispositions, findings, gate, packet
from fusion_pipe.settings import config
from fusion_pipe.store import coverage, plans, receipt
from fusion_pipe.store.runs import RECEIPT, Run


def main(args: Namespace) -> int:
    run = own_run_of(args)
    run.require_idle()
    copies.check(run)
    refresh_drift(run)
    is_review = report.is_review(run.load())
    if args.decision in ("ship", "revise") and not is_review:
        raise FusionError(
            f"nobody has reviewed this, so it cannot end as {args.decision}. Run `fan --role review`.", FAILED
        )
    if is_review:
        findings.gather(run)
    with run.edit() as status:
        run.require_idle()
        plan, content = _latest_plan(run, status, args.plan)
        facts = _against_review(run, status, args) if is_review else []
        facts += receipt.against_consensus(run, status, plan) if args.decision == "consensus" else []
        if facts:
            remedy = "Mend that, or record another decision."
            code = WRITE_LEAK if status["write_leak"] else FAILED
            raise FusionError(f"the files contradict {args.decision}: {'; '.join(facts[:12])}. {remedy}", code)
        _keep_earlier(run)
        if content:
            files.write(run.path / "plan.md", (run.path / plans.keep(run, content)["file"]).read_bytes())
        if is_review:
            findings.export(run, status)
        reason = args.reason and clean(args.reason)
        written = receipt.build(
            run, status, args.decision, reason, plan, gate.receipt_part(status) if is_review else None
        )
        files.write_json(run.path / RECEIPT, written)
    lines = [f"{args.decision}: {run.path / RECEIPT}", *([f"plan: {run.path / 'plan.md'}"] if content else [])]
    lines += report.standing_lines(status)
    if status["votes"]["plan"] not in (None, plan):
        lines.append("This plan is not the text that was voted on; the receipt says so.")
    say(args.json, written, *lines)
    return DONE


def _against_review(run: Run, status: Json, args: Namespace) -> list[str]:
    dispositions.prepare(run, status)
    dispositions.apply(status, dispositions.read(Path(args.dispositions or run.path / dispositions.NAME), status))
    if args.decision != "ship":
        return gate.against_any(status)
    return gate.against_ship(status, config.load(run.repo).checks, packet.stale(run, status))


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
    if (earlier := run.path / RECEIPT).is_file():
        name = unique("receipt", (path.stem for path in run.path.glob("receipts/*.json")))
        files.write(run.path / f"receipts/{name}.json", earlier.read_bytes())
