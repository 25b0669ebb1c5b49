"""Answering a query: choosing the documents, scoring them, and fetching the hits."""
