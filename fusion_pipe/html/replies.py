"""What was said in a round. A failed call gets its text in place of a remedy: the reader does not have the run."""

from itertools import groupby

from fusion_pipe.run import report
from fusion_pipe.run.report import Entry, View
from fusion_pipe.run.status import RoundRecord


def of(view: View, round_: RoundRecord) -> list[Entry]:
    entries = [entry for entry in view.entries(round_) if not entry.failure]
    if view.blind:
        return entries
    entries = [entry for entry, _ in groupby(entries)]  # asked again for its ending, a model may repeat itself
    is_shown_elsewhere = round_.unclear()  # among the entries, or in a review among the findings
    for call in round_.latest_calls():
        if call.status == "ok" or (entries and call in is_shown_elsewhere):
            continue
        text = "" if call in is_shown_elsewhere else view.run.text(call)
        title = report.who(call) + (f" on {call.subject}" if call.subject else "")
        cause = (call.reason or call.status) + (f" ({call.detail})" if call.detail else "")
        entries.append(Entry(title, text, failure=cause))
    return entries
