"""The loops that train an index and encode vectors."""
