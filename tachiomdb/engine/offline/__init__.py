"""Work on the file as a whole: checking, backup and compaction."""
