"""Finding, writing and reading the stored copies of documents."""
