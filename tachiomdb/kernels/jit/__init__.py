"""Compiling loops to machine code, and caching and loading it."""
