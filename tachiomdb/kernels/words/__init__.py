"""Keyword search: making a lexicon's lists, and ranking and matching phrases with them."""
