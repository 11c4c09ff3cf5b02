"""The review mode: a packet, the findings on it, the evidence for them, and what became of them."""

SEVERITIES = ("blocker", "major", "minor")
SERIOUS = SEVERITIES[:2]
NOT_RUN = "could not run"
UNSETTLED = ("failed", NOT_RUN)  # results of a check that stand against shipping
DISMISSED = ("rejected", "waived")
