"""Several models draft blind, check each other, and agree on an exact text or show where they split."""

lazy from fusion_pipe.answer.library import Answer, Fusion, FusionError, Totals, fuse, fuse_sync

__version__ = "0.2.0"
__all__ = ["Answer", "Fusion", "FusionError", "Totals", "fuse", "fuse_sync"]
