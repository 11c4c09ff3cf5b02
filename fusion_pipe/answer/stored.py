"""Playing a fusion's rounds in a run, so that `ask` can be followed, stopped and taken up again like any round."""

from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.calling.calls import Pool, Reply, Round
from fusion_pipe.play.table import Table
from fusion_pipe.settings.config import Config
from fusion_pipe.store import budget, coverage
from fusion_pipe.store.runs import Run


class Desk:
    def __init__(self, run: Run, config: Config, token: str, first: Round) -> None:
        """The first round is opened at once, so that a detached run is seen to be running."""
        self.run, self.config, self.token, self.pool = run, config, token, Pool()
        self.reads, self.seed = first.reads, int(run.load()["seed"])
        self._opened = {first.key: Table(run, first, config, token)}

    def totals(self) -> Json:
        return budget.totals(self.run.load())

    async def play(self, round_: Round) -> list[Reply]:
        try:
            table = self._opened.pop(round_.key, None) or Table(self.run, round_, self.config, self.token)
        except FusionError as error:
            if error.reason != "budget":
                raise
            return [Reply(reason="budget", detail=str(error).removesuffix(f". {budget.REMEDY}"))] * len(round_.seats)
        if table.pending:
            with table.laid(self.pool):
                await table.call_all()
        calls = {call["participant"]: call for call in coverage.calls_of(self.run.load()["rounds"][table.name])}
        return [reply_of(self.run, calls[seat.participant.name]) for seat in round_.seats]


def reply_of(run: Run, call: Json) -> Reply:
    partial = (run.path / call["partial"]).read_text("utf-8") if call["partial"] else ""
    facts = {key: call.get(key) for key in ("reason", "detail", "stand_in", "seconds", "tokens", "cost")}
    return Reply(run.answer(call) if call["answer"] else partial, model=call["observed_model"], **facts)  # type: ignore[arg-type]
