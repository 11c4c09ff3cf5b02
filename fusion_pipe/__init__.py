"""Several models draft blind, check each other, and agree on an exact text or show where they split."""

__version__ = "0.2.0"
__all__ = ["Answer", "Fusion", "FusionError", "Totals", "fuse", "fuse_sync"]

TYPE_CHECKING = False  # as typing's, which every command would pay to import
if TYPE_CHECKING:
    from fusion_pipe.answer.library import Answer, Fusion, FusionError, Totals, fuse, fuse_sync
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'fusion_pipe' has no attribute '{name}'")
        from fusion_pipe.answer import library

        return getattr(library, name)
