"""What people read about a run: the lines that a command prints, aggregate.md, and the HTML page."""
