"""Keeping the index up to date while the database is in use."""
