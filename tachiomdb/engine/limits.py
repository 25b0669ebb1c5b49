"""The sizes at which the engine changes its ways. None is part of the file format."""

TRAIN_TOKENS = 32_768  # from here on, an index is faster than scoring everything
EXACT_TOKENS = 24_000  # a search over fewer tokens than this scores them all
CANDIDATE_SHARE = 0.5  # and so does one that would refine more of the documents than this
SCAN_VALUES = 1 << 20  # centroids times width below which a scan beats the graph walk
OUTSIZED = 4  # times the longest trained centroid: a document with a longer one is scored exactly

SEAL_TOKENS = 3_000
SEGMENT_DOCUMENTS = 900_000  # live ones; with an eighth more that are dead, a posting numbers them
SEGMENT_TOKENS = 1 << 26  # merging one takes 12 bytes of memory for each
MERGE_SEGMENTS = 4
SLABS = 32  # to a collection, so that rewriting one takes little spare room in the file
SLAB_TOKENS = (1 << 15, 1 << 21)  # at least, and at most
PACK_VALUES = 1 << 22  # a tail of this many goes into a slab at once, with or without an index
SEAL_CHARACTERS = 1 << 15  # the newest texts get a lexicon at the commit that makes them this long
PACK_CHARACTERS = 1 << 18  # and without waiting for the commit, once they are this long
ROW_CHARACTERS = 64  # as many as reading a row costs
LEXICON_ENTRIES = 1 << 24  # occurrences of terms; making one takes 30 bytes of memory for each
DEAD_SHARE = 0.25  # a segment with more of its documents deleted is rewritten

SIDE_CENTROIDS = 40  # times the root of the trained centroids: more make re-clustering due
LOAD_BYTES = 16 << 20  # of documents per commit
STAGE_BYTES = 2 << 20  # of index per commit, so that writers wait only briefly
