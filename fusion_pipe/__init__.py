"""Several models draft blind, check each other, and agree on an exact text or show where they split."""

__version__ = "0.1.0"
