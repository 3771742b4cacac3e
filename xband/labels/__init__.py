"""xarray in and out: variables, time axes, units and provenance."""
