"""A benchmark that runs beside its peers."""


class Race:
    """Subclasses give ``setup``, ``time_xband`` and a ``time_<peer>`` for each peer."""

    work: str
    peer: str
    must: float  # the least acceptable ratio of the fastest peer's time to ours
    goal: float
    timeout = 600
