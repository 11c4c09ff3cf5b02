"""What the commands that call models share."""

from argparse import Namespace

from fusion_pipe import ledger, report, rounds
from fusion_pipe.config import Config
from fusion_pipe.ledger import Round
from fusion_pipe.runs import Run


def play(run: Run, round_: Round, config: Config, args: Namespace) -> int:
    def show() -> int:
        name = ledger.name_of(run.load(), round_.role, round_.key)
        return report.show(run, args.json, [name] if name else [])

    rounds.play(run, round_, config, show if args.detach else None)
    return show()
