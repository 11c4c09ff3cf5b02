"""What everything uses, and which knows nothing of models or runs."""
