"""Figures of results. Importing this package imports matplotlib."""
