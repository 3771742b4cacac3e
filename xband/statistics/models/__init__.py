"""Fitted models: their specs, observation models, and the optimiser that steps many fits together."""
