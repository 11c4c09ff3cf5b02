import random
from argparse import Namespace
from itertools import takewhile
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError, unknown
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import fenced
from fusion_pipe.calling.calls import Round, Seat
from fusion_pipe.commands import own_run_of
from fusion_pipe.commands._playing import play
from fusion_pipe.play import prompts
from fusion_pipe.settings import config, roster
from fusion_pipe.store import coverage, ledger, plans
from fusion_pipe.store.runs import Run


def main(args: Namespace) -> int:
    run = own_run_of(args)
    settings, status = config.load(run.repo, args.timeout), run.load()
    content = files.read_input(args.plan)
    plan, sha256 = plans.text_of(content, args.plan), files.sha256(content)
    if not status["roster"]:
        raise FusionError("this run has no roster yet. Run `fan` first.")
    for name in set(args.without) - status["roster"].keys():
        raise unknown("participant in this run", name, status["roster"])
    if not (voters := [name for name in status["roster"] if name not in args.without]):
        raise FusionError("--without leaves nobody to vote. Leave out fewer.")

    # The same plan on the same evidence is the same vote: asking again cannot shop for a better one.
    brief, evidence = run.brief(status), _evidence(run, status)
    key = files.digest([sha256, evidence, prompts.render("vote", brief=brief, plan="", record="")])
    record = evidence + _objections(run, status, before=ledger.name_of(status, "vote", key))
    seats = []
    for member in roster.pinned(status["roster"], settings, voters):
        order = random.Random(f"{status['seed']} {member.name}").sample(record, len(record))
        shown = "\n\n".join(order) or "None."
        seats.append(Seat(member, prompts.render("vote", brief=brief, plan=fenced(plan), record=shown)))
    source = str(Path(args.plan).absolute()) if Path(args.plan).is_file() else None
    facts: Json = {"plan": sha256, "plan_file": source, "plan_copy": None if args.dry_run else plans.keep(run, content)}
    facts |= {"evidence": [call["answer"] for _, call in coverage.evidence(status)]}
    return play(run, Round("vote", key, seats, facts), settings, args)


def _evidence(run: Run, status: Json) -> list[str]:
    shown = []
    for round_, call in coverage.evidence(status):
        title, text = "A check of an earlier draft", prompts.unsigned(run, status, call)
        if round_["role"] == "spike":
            by = "the plan's author, not independently" if call["participant"] == "self" else "a participant"
            title, text = f"An experiment, run by {by}", f"Hypothesis: {round_['hypothesis']}\n\n{text}"
        shown.append(f"### {title}\n\n{fenced(text)}")
    return sorted(shown)


def _objections(run: Run, status: Json, before: str | None) -> list[str]:
    earlier = [status["rounds"][name] for name in takewhile(lambda name: name != before, status["rounds"])]
    votes = [call for round_ in earlier if round_["role"] == "vote" for call in coverage.answers_of(round_)]
    texts = [prompts.unsigned(run, status, call) for call in votes if call["verdict"] == "object"]
    return [f"### An objection in an earlier vote\n\n{fenced(text)}" for text in texts]
