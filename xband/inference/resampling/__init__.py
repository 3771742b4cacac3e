"""Replicates of any estimator under any scheme, and the limits that are read from them."""
