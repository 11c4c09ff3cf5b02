"""Running checks and proofs for a run, each once, and writing down what they show."""

from collections.abc import Callable

from fusion_pipe.base.files import Json
from fusion_pipe.base.text import note
from fusion_pipe.calling.calls import Round
from fusion_pipe.play import rounds
from fusion_pipe.review import NOT_RUN, checks, findings, jail, packet, proofs
from fusion_pipe.review.trials import Bench
from fusion_pipe.settings import config
from fusion_pipe.settings.config import Config
from fusion_pipe.store import ledger
from fusion_pipe.store.runs import Run


def proof_indexes(finding: Json) -> list[int]:
    return [index for index, wording in enumerate(finding["wordings"]) if wording["proof"]]


def collect(
    run: Run, settings: Config, names: list[str], proven: list[str], detach: Callable[[], object] | None = None
) -> None:
    """Run these checks, and the proofs of these findings. The round `check` says how they went."""
    with rounds.runner(run) as token:
        ledger.open_round(run, Round("check", "", [], {"aside": True, "report": [], "failed": True}), token, {})
        owe(run, names, "it was interrupted")
        if detach:
            rounds.detach(run, detach)
        bench = Bench(run, settings, packet.facts(run.load()), run.runner(token))
        for name in names:
            _check(bench, name)
        for finding in run.load().get("findings", []):
            for index in proof_indexes(finding) if finding["id"] in proven else ():
                done = [
                    seen for seen in finding["evidence"] if seen.get("wording") == index and seen["result"] != NOT_RUN
                ]
                if not done:
                    note(f"check: running the proof of {finding['id']}")
                    _add(run, {finding["id"]: proofs.prove(bench, finding, index)})
        with run.edit() as status:
            status["rounds"]["check"] |= _report(status, names, proven)


def owe(run: Run, names: list[str], why: str) -> None:
    """These checks count as not run until they have run, so that none can be forgotten."""
    with run.edit() as status:
        for name in names:
            status.setdefault("checks", {}).setdefault(name, _not_run(why))


def _not_run(why: str) -> Json:
    return {"command": None, "result": NOT_RUN, "head": {"detail": why, "log": None}, "base": None}


def _check(bench: Bench, name: str) -> None:
    run, settings = bench.run, bench.config
    done = run.load().get("checks", {}).get(name)
    if not done or done["result"] == NOT_RUN or done["command"] != settings.checks[name]["command"]:
        if jail.kind(settings) or config.is_trusted(run.repo, config.repo_file(run.repo) or b""):
            note(
                f"check: running {name}" + ("" if jail.kind(settings) else ", with no sandbox, as you trust this repo")
            )
            done = checks.run_check(bench, name) | {"sandbox": jail.kind(settings)}
        else:
            done = _not_run(f"refused: {jail.why_none(settings)}; or, if this repo is yours, run `fusion-pipe trust`")
    with run.edit() as status:
        status.setdefault("checks", {})[name] = done
    naming = [f for f in status.get("findings", []) if any(wording["check"] == name for wording in f["wordings"])]
    _add(run, {finding["id"]: checks.evidence(bench, finding, name, done) for finding in naming})


def _add(run: Run, shown: dict[str, Json]) -> None:
    with run.edit() as status:
        for finding in (finding for finding in status.get("findings", []) if finding["id"] in shown):
            seen = shown[finding["id"]]
            same = "wording" if seen["kind"] == "proof" else "check"
            others = [old for old in finding["evidence"] if (old["kind"], old.get(same)) != (seen["kind"], seen[same])]
            finding["evidence"] = sorted(
                [*others, seen], key=lambda old: (old["kind"], old.get("wording", 0), old["check"] or "")
            )
            finding["confirmed"] = any(old["result"] == "confirmed" for old in finding["evidence"])
            flipped = [old["wording"] for old in finding["evidence"] if old["result"] == "gone"]
            if finding["state"] != "new":
                finding["state"] = (
                    "gone" if flipped and flipped == sorted(finding["proved"]) and not finding["confirmed"] else "open"
                )
        findings.export(run, status)


def _report(status: Json, names: list[str], proven: list[str]) -> Json:
    ran, lines = [(name, status["checks"][name]) for name in names], []
    for name, check in ran:
        where = f", in {check['head']['log']}" if check["head"]["log"] else ""
        lines.append(
            f"check {name}: {check['result']}"
            + ("" if check["result"] == "passed" else f" ({check['head']['detail']}{where})")
        )
    shown = [
        (finding["id"], seen)
        for finding in status.get("findings", [])
        for seen in finding["evidence"]
        if (finding["id"] in proven if seen["kind"] == "proof" else seen["check"] in names)
    ]
    lines += [f"{name}: {describe(seen)}" for name, seen in shown]
    failed = any(check["result"] != "passed" for _, check in ran) or any(seen["result"] == NOT_RUN for _, seen in shown)
    return {"report": lines, "failed": failed}


def describe(seen: Json) -> str:
    what = f"{seen['relation']} proof" if seen["kind"] == "proof" else f"check {seen['check']}"
    return (
        f"{seen['result']} by its {what}: {seen['detail']}"
        if seen["result"] in ("confirmed", "gone")
        else f"{what} {seen['result']}: {seen['detail']}"
    )
