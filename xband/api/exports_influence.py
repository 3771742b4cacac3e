"""Public names: influence."""

__all__: list[str] = []
