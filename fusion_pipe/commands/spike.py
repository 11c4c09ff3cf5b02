from argparse import Namespace

from fusion_pipe import config, files, ledger, prompts, report, roster, rounds
from fusion_pipe.calls import Participant, Reply
from fusion_pipe.commands import own_run_of, text_of
from fusion_pipe.commands._playing import play
from fusion_pipe.errors import FusionError
from fusion_pipe.ledger import Round, Seat
from fusion_pipe.redact import redact
from fusion_pipe.runs import Run
from fusion_pipe.text import fenced, plain


def main(args: Namespace) -> int:
    run = own_run_of(args)
    hypothesis = text_of("hypothesis", args.hypothesis, args.prompt).strip()
    facts = {"hypothesis": redact(plain(hypothesis))[0]}
    if args.evidence:
        evidence = redact(plain(text_of("evidence", None, args.evidence)))[0]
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
    seat = _first_able([Seat(member, prompt) for member in members], settings)
    return play(run, Round("spike", files.digest([seat.participant.name, prompt]), [seat], facts), settings, args)


def _first_able(seats: list[Seat], settings: config.Config) -> Seat:
    for seat in seats[:-1]:
        try:
            rounds.admit([seat], settings, write=True)
        except FusionError:
            continue
        return seat
    return seats[-1]


def _file(run: Run, round_: Round, evidence: str, as_json: bool) -> int:
    with rounds.runner(run) as token:
        name, pending = ledger.open_round(run, round_, token)
        for stem in pending:
            ledger.close_call(run, name, stem, Reply(f"The host's own experiment, not a participant's.\n\n{evidence}"))
    return report.show(run, as_json, [name])
