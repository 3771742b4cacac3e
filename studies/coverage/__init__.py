"""How often default calls cover, and how wide they are. Run ``python -m studies.coverage``."""
