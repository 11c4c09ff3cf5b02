"""The configuration, and from the names in it to participants."""
