"""What the files say against a review's decision, and what its receipt holds."""

from fusion_pipe.base import files
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import counted, listed
from fusion_pipe.review import DISMISSED, NOT_RUN, SEVERITIES, UNSETTLED, findings, packet
from fusion_pipe.store import coverage


def reviewers(status: Json) -> set[str]:
    """Those who reviewed, and abstained from no part."""
    scopes = status.get("reviews", {}).values()
    return {s["participant"] for s in scopes} - {s["participant"] for s in scopes if s["abstained"]}


def against_any(status: Json) -> list[str]:
    """`resolved` is a claim of fact, so no decision may rest on a false one."""
    facts = []
    for finding in status.get("findings", []):
        if finding.get("disposition") != "resolved" or finding["state"] == "gone":
            continue
        if not finding["work_changed"]:
            facts.append(
                f"{finding['id']} is called resolved, which needs a changed copy: fix it, then `brief --after`"
            )
        elif finding["confirmed"]:
            facts.append(f"{finding['id']} is called resolved, but is still confirmed")
    return facts


def against_ship(status: Json, checks: Json, stale: list[str]) -> list[str]:
    review, sat, facts = packet.facts(status), reviewers(status), against_any(status)
    if status["write_leak"]:
        facts.append("a participant wrote to the frozen copy")
    if len(sat) < review["reviewers"]:
        facts.append(
            f"{counted(len(sat), 'reviewer')} answered, and the preset {review['preset']} needs {review['reviewers']}"
        )
    if status["coverage"]["degraded"]:
        facts.append(f"the run is degraded ({listed(status['coverage']['reasons'])})")
    elif sat and len(_families(status, sat)) < 2:
        facts.append("those who did not abstain are of one family")
    if stale:
        facts.append(f"reviewed files have changed since ({listed(stale)})")
    for name, check in status.get("checks", {}).items():
        if check["result"] in UNSETTLED and not check.get("waiver"):
            facts.append(f"the check {name} {check['result']}")
    for finding in status.get("findings", []):
        facts += [f"{finding['id']} {fact}" for fact in _against(finding, review, checks, status.get("checks", {}))[:1]]
    return facts


def _families(status: Json, sat: set[str]) -> set[str]:
    author = packet.facts(status)["author"]
    return {call["family"] for call in findings.reviews(status) if call["participant"] in sat} | (
        {author["family"]} if author else set()
    )


def _against(finding: Json, review: Json, configured: Json, ran: Json) -> list[str]:
    answer = finding.get("disposition")
    if finding["confirmed"] and answer in DISMISSED:
        return [f"is confirmed, and cannot be {answer}"]
    if not findings.is_serious(finding):
        return []
    if finding.get("was_confirmed") and answer in DISMISSED:
        return [f"was confirmed in an earlier review, and cannot be {answer}"]
    if answer not in (*DISMISSED, "resolved"):
        return [f"({finding['severity']}) is {f'still open ({answer})' if answer else 'unanswered'}"]
    if answer == "waived" or finding.get("waiver"):
        return []
    results = {seen["wording"]: seen["result"] for seen in finding["evidence"] if seen["kind"] == "proof"}
    attached = [index for index, wording in enumerate(finding["wordings"]) if wording["proof"]]
    facts = ["has a proof that has not run" for index in attached if results.get(index, NOT_RUN) == NOT_RUN]
    facts += ["was proved before, and is not shown to be gone"] * bool(finding.get("proved"))
    facts += [
        f"names the check {name}, which has not run"
        for name in {w["check"] for w in finding["wordings"]} & configured.keys() - ran.keys()
    ]
    if review["needs_proof"] and finding["located"] and "not reproduced" not in results.values():
        facts.append("has no proof that ran, which its pack requires unless the operator waives it")
    return facts


def receipt_part(status: Json) -> Json:
    """Metadata and hashes: no code, no claim and no reason."""
    review, scopes, found = packet.facts(status), status.get("reviews", {}).values(), status.get("findings", [])
    sat = reviewers(status)
    kept = ("id", "severity", "file", "line", "located", "sources", "state", "confirmed")
    waivers = {
        f["id"]: f["waiver"] or f["reason"] for f in found if f.get("waiver") or f.get("disposition") == "waived"
    }
    waivers |= {
        f"check {name}": check["waiver"] for name, check in status.get("checks", {}).items() if check.get("waiver")
    }
    return {
        **{key: review[key] for key in ("preset", "packs", "author", "bases", "files", "not_shown")},
        "after": review.get("after"),
        "roles": [*coverage.latest_rounds(status)],
        "minimum": review["reviewers"],
        "reviewers": sorted(sat),
        "fused": bool(sat) and not status["coverage"]["degraded"] and len(_families(status, sat)) > 1,
        "abstained": sorted({scope["participant"] for scope in scopes} - sat),
        "not_covered": [{"participant": s["participant"], "what": what} for s in scopes for what in s["not_covered"]],
        "unparsed": findings.unparsed(status),
        "counts": {severity: sum(finding["severity"] == severity for finding in found) for severity in SEVERITIES},
        "checks": {name: check["result"] for name, check in status.get("checks", {}).items()},
        "waivers": waivers,
        "findings": [
            {key: finding[key] for key in kept}
            | {"disposition": finding.get("disposition"), "sha256": files.digest(finding)}
            | {"evidence": [{key: seen[key] for key in ("kind", "check", "result")} for seen in finding["evidence"]]}
            for finding in found
        ],
    }
