from argparse import Namespace

from fusion_pipe import attestation, receipt, report
from fusion_pipe.commands import run_of
from fusion_pipe.errors import DONE, FAILED


def main(args: Namespace) -> int:
    run = run_of(args)
    kept = receipt.read(run)
    problems = receipt.changes(run, kept)
    if not problems and kept["decision"] == "consensus":
        problems = receipt.against_consensus(run, run.load(), kept["plan"])
    if not problems and args.require == kept["decision"] == "ship" and run.is_own:
        from fusion_pipe.review import packet

        problems = [f"{path} has changed since it was reviewed" for path in packet.stale(run, run.load())]
    signed = "" if not kept.get("signature") else ", signed" if attestation.secrets() else ", signature not checked"
    if args.require not in (None, kept["decision"]):
        problems.append(f"the decision is {kept['decision']}, not {args.require}")
    facts = {"run": str(run.path), "decision": kept["decision"], "verified": not problems, "problems": problems}
    report.say(
        args.json, facts, *([f"not verified: {line}" for line in problems] or [f"verified: {kept['decision']}{signed}"])
    )
    return FAILED if problems else DONE
