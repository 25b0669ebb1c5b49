"""Turning text into vectors. Nothing here knows of the database."""
