"""The answer mode: a panel answers one question, and a judge writes one answer. `fusing.fuse` is all of that."""
