"""From influence curves or draws to limits and p-values."""
