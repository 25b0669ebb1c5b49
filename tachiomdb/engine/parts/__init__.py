"""Generations and segments: the immutable parts of the index, and the stored copy."""
