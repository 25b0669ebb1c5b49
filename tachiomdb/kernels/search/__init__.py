"""The loops of a search, a module to a stage."""
