"""The review mode: a packet, the findings on it, the evidence for them, and what became of them."""
