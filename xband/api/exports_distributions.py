"""Public names: distributions."""

__all__: list[str] = []
