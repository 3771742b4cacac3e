"""The most estimands that a long record can carry within the working memory."""

from xband import options

# A band holds a weight for each estimand and row, twice over, and besides what would serve this many more.
OVERHEAD = 8
BLOCKS = 64  # of block_bytes that one cell may take


def check_weights_fit(estimands: int, rows: int, fewer: str) -> None:
    """``fewer`` says how to ask this statistic for fewer estimands."""
    needed = 16 * (estimands + OVERHEAD) * rows
    allowed = BLOCKS * max(options.current().block_bytes, options.Options().block_bytes)
    if estimands > 2 and needed > allowed:
        most = allowed // (16 * (estimands + OVERHEAD))
        raise ValueError(
            f"statistic has {estimands} estimands, for which the memory limit allows {most:,} rows, not "
            f"{rows:,}. Average to coarser stamps first, {fewer}, or allow about {needed / 1e6:,.0f} MB with "
            f"set_options(block_bytes={-(-needed // BLOCKS):_})."
        )
