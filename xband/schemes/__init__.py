"""How replicates are drawn."""
