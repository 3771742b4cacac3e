"""Public names: jobs."""

__all__: list[str] = []
