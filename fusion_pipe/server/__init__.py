"""`serve`: the panels over HTTP, as OpenAI-compatible models."""
