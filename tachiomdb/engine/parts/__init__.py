"""Generations, slabs, segments and lexicons: the immutable parts, as they lie on disk."""
