"""Starting a run and playing its rounds: who is admitted, what they are asked, and calling them all at once."""
