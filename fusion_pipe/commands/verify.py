from argparse import Namespace

from fusion_pipe.base import attestation
from fusion_pipe.base.errors import DONE, FAILED
from fusion_pipe.base.text import say
from fusion_pipe.commands import run_of
from fusion_pipe.store import receipt


def main(args: Namespace) -> int:
    run = run_of(args)
    kept = receipt.read(run)
    problems = receipt.problems(run, kept)
    if not problems and args.require == kept["decision"] == "ship" and run.is_own:
        from fusion_pipe.review import packet

        problems = [f"{path} has changed since it was reviewed" for path in packet.stale(run, run.load())]
    signed = "" if not kept.get("signature") else ", signed" if attestation.secrets() else ", signature not checked"
    if args.require not in (None, kept["decision"]):
        problems.append(f"the decision is {kept['decision']}, not {args.require}")
    facts = {"run": str(run.path), "decision": kept["decision"], "verified": not problems, "problems": problems}
    say(
        args.json, facts, *([f"not verified: {line}" for line in problems] or [f"verified: {kept['decision']}{signed}"])
    )
    return FAILED if problems else DONE
