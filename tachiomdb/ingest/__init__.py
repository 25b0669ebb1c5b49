"""Reading files, and keeping their passages in step with them."""
