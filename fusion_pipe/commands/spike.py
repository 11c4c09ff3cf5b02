from argparse import Namespace

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.redact import clean
from fusion_pipe.base.text import fenced
from fusion_pipe.calling.calls import Participant, Reply, Round, Seat
from fusion_pipe.commands import own_run_of, text_of
from fusion_pipe.commands._playing import play
from fusion_pipe.play import admission, prompts, rounds
from fusion_pipe.reports import report
from fusion_pipe.settings import config, roster
from fusion_pipe.store import ledger
from fusion_pipe.store.runs import Run


def main(args: Namespace) -> int:
    run = own_run_of(args)
    hypothesis = text_of("hypothesis", args.hypothesis, args.prompt).strip()
    facts = {"hypothesis": clean(hypothesis)}
    if args.evidence and (args.dry_run or args.by):
        raise FusionError("--evidence calls nobody, so it takes no --by or --dry-run. Drop one of them.")
    if args.evidence:
        evidence = clean(text_of("evidence", None, args.evidence))
        seat = Seat(Participant("self", "self", "host"), "")
        return _file(run, Round("spike", files.digest([facts, evidence]), [seat], facts), evidence, args.json)
    settings, status = config.load(run.repo, args.timeout), run.load()
    if args.by and args.by not in status["roster"]:
        members = [roster.participant(args.by, settings)]
    elif status["roster"]:
        members = roster.pinned(status["roster"], settings, [args.by] if args.by else None)
    else:
        members = roster.choose([], None, settings)
    prompt = prompts.render("spike", brief=run.brief(status), hypothesis=fenced(hypothesis))
    options = [Round("spike", files.digest([member.name, prompt]), [Seat(member, prompt)], facts) for member in members]
    able = (option for option in options if not admission.problem(option.seats[0], option, settings))
    return play(
        run,
        min(able, key=lambda option: ledger.is_exhausted(status, option, option.seats[0]), default=options[0]),
        settings,
        args,
    )


def _file(run: Run, round_: Round, evidence: str, as_json: bool) -> int:
    with rounds.runner(run) as token:
        name, pending = ledger.open_round(run, round_, token, {})
        reply = Reply(f"The host's own experiment, not a participant's.\n\n{evidence}")
        ledger.close_calls(run, name, dict.fromkeys(pending, reply))
    return report.show(run, as_json, [name])
