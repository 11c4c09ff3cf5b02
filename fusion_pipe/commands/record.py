from argparse import ArgumentParser, Namespace
from pathlib import Path

from fusion_pipe import config, workspace
from fusion_pipe.commands import DECISIONS, add_run, own_run_of
from fusion_pipe.errors import DONE, FAILED, WRITE_LEAK, FusionError
from fusion_pipe.review import dispositions, findings, gate, packet, records
from fusion_pipe.run import RECEIPT, Run, plans, receipt, report
from fusion_pipe.run.plans import Verdict
from fusion_pipe.run.status import Status
from fusion_pipe.util import files
from fusion_pipe.util.text import fenced, one_line, plain, say, unique
from fusion_pipe.workspace import copies

CONCERNS = "concerns.md"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("decision", metavar="DECISION", choices=DECISIONS, help=", ".join(DECISIONS))
    parser.add_argument("--reason", metavar="TEXT", help="why; for operator_decision, the operator's ruling")
    parser.add_argument("--dispositions", metavar="FILE", help="in a review: default RUN/dispositions.yaml")
    parser.add_argument("--plan", metavar="FILE", help="the final plan (default: the file last voted on)")
    add_run(parser)


def main(args: Namespace) -> int:
    run = own_run_of(args)
    run.require_idle()
    copies.check(run)
    workspace.refresh_drift(run)
    findings.gather(run)
    reason = run.without_secrets(plain(args.reason or "")).strip() or None
    with run.edit() as status:
        run.require_idle()
        plan, content = plans.latest(run, status, args.plan)
        review = None
        if status.mode == "review":
            review = _pass_review_gate(run, status, args)
        else:
            _pass_plan_gate(run, status, plan, args.decision, reason)
        _keep_earlier(run)
        lines = _write_plan(run, status, content) if content else []
        written = receipt.build(run, status, args.decision, reason, plan, review)
        files.write_json(run.path / RECEIPT, written)
    lines += report.View(run, status).standing()
    if status.votes.plan not in (None, plan):
        lines.append("This plan is not the text that was voted on; the receipt says so.")
    say(args.json, written, f"{args.decision}: {run.path / RECEIPT}", *lines)
    return DONE


def _pass_plan_gate(run: Run, status: Status, plan: str | None, decision: str, reason: str | None) -> None:
    if decision in ("ship", "revise"):
        raise FusionError(f"nobody has reviewed this, so it cannot end as {decision}. Run `review`.", FAILED)
    if decision == "operator_decision" and not reason:
        raise FusionError("operator_decision needs the operator's ruling. Give their words with --reason.", FAILED)
    _require(
        decision, plans.gate(plans.facts_of(run, status, plan), has_ruling=decision == "operator_decision"), status
    )


def _pass_review_gate(run: Run, status: Status, args: Namespace) -> gate.ReviewReceipt:
    kept, checks = records.read(status), config.load(run.repo).checks
    dispositions.prepare(run, kept)
    dispositions.apply(run, kept, Path(args.dispositions or run.path / dispositions.NAME), checks)
    try:
        changed = packet.changed_since(run, kept.review, run.repo)
    except FusionError as error:
        changed = [str(error)]
    facts = gate.facts_of(status, kept, {name: check.command for name, check in checks.items()}, changed)
    verdict = gate.gate(facts)
    if false_answers := gate.false_answers(kept):
        verdict = Verdict(None, false_answers + verdict.facts)
    _require(args.decision, verdict, status)
    records.write(run, status, kept)
    return gate.receipt_of(status, facts)


def _require(decision: str, verdict: Verdict, status: Status) -> None:
    if decision == verdict.decision:
        return
    facts = "; ".join(verdict.facts[:12]) or "nothing stands against the work"
    remedy = f"As they stand, the gate gives {verdict.decision}." if verdict.decision else "Fix that first."
    raise FusionError(
        f"the files contradict {decision}: {facts}. {remedy}", WRITE_LEAK if status.write_leak else FAILED
    )


def _keep_earlier(run: Run) -> None:
    if (plan := run.path / "plan.md").is_file():
        plans.keep(run, plan.read_bytes())
    if (earlier := run.path / RECEIPT).is_file():
        name = unique("receipt", (path.stem for path in run.path.glob("receipts/*.json")))
        files.write(run.path / f"receipts/{name}.json", earlier.read_bytes())


def _write_plan(run: Run, status: Status, content: bytes) -> list[str]:
    """The plan is the exact text that was voted on, so what its voters still worry about goes beside it."""
    stored = (run.path / plans.keep(run, content).file).read_bytes()
    files.write(run.path / "plan.md", stored)
    lines = [f"plan: {run.path / 'plan.md'}"]
    if stored != content:
        lines.append("The plan held the value of a secret, which is masked in plan.md.")
    (run.path / CONCERNS).unlink(missing_ok=True)
    if concerns := report.View(run, status).concerns():
        sections = [f"## {one_line(voter)}\n\n{fenced(text)}\n" for voter, text in concerns.items()]
        files.write(
            run.path / CONCERNS, "\n".join(["# What those who accepted the plan still worry about\n", *sections])
        )
        lines.append(f"deliver with it what its voters still worry about: {run.path / CONCERNS}")
    return lines
