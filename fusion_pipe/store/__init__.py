"""A run's folder: its status, the ledger of its calls, what follows from those, and its receipt."""
