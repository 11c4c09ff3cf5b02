# Answer each finding with a disposition and a reason, in quotes.
#   accepted  it is real, and still to be fixed
#   rejected  it is wrong
#   resolved  it was fixed; only in a run started with `brief --after`
#   waived    it may be real, and the operator ships with it
#   deadlock  it is disputed, and goes to the operator
# `waiver: "the operator's words"` waives a required proof or check.

# major, src/calc.py:3: One too high.
F1:
  disposition:
  reason:
