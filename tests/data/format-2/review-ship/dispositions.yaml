# Answer each finding with a disposition and a reason, in quotes.
#   accepted  it is real, and still to be fixed
#   rejected  it is wrong
#   resolved  it was fixed; only in a run started with `--after`
#   waived    it may be real, and the operator ships with it
#   deadlock  it is disputed, and goes to the operator
# `same_as: F1` in place of both gives a finding the answer of another that makes the same claim.
# `waiver: "the operator's words"` waives a proof or a confirmed finding. In an entry named `check NAME`, `file PATH` or
# `preset`, it waives that check, a file that nobody saw, or the preset's round.

# major, src/calc.py:3: One too high.
F1:
  disposition: resolved
  reason: "Every reviewer saw it fixed."
