"""Public names: models."""

__all__: list[str] = []
