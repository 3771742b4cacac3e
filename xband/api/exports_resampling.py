"""Public names: resampling."""

__all__: list[str] = []
