from argparse import Namespace

from fusion_pipe import receipt, report
from fusion_pipe.commands import run_of
from fusion_pipe.errors import DONE, FAILED


def main(args: Namespace) -> int:
    run = run_of(args)
    kept = receipt.read(run)
    problems = receipt.changes(run, kept)
    if not problems and kept["decision"] == "consensus":
        problems = receipt.against_consensus(run, run.load(), kept["plan"])
    if args.require not in (None, kept["decision"]):
        problems.append(f"the decision is {kept['decision']}, not {args.require}")
    facts = {"run": str(run.path), "decision": kept["decision"], "verified": not problems, "problems": problems}
    report.say(args.json, facts, *([f"not verified: {line}" for line in problems] or [f"verified: {kept['decision']}"]))
    return FAILED if problems else DONE
