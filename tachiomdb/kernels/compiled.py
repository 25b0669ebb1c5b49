"""The kernels that Python calls. Each is documented in the module named here."""

from tachiomdb.kernels.jit.loader import Kernel

plain_peak = Kernel("simd.quantise", "plain_peak", brief=True)
quantise = Kernel("simd.quantise", "quantise")
to_halves = Kernel("simd.quantise", "to_halves")
decode_picks = Kernel("build.nearest", "decode_picks")
assign = Kernel("build.nearest", "assign")
add_by_label = Kernel("build.nearest", "add_by_label")
fit_groups = Kernel("build.kmeans", "fit_groups")
add_moments = Kernel("build.kmeans", "add_moments")
encode = Kernel("build.pq", "encode")
sum_residuals = Kernel("build.pq", "sum_residuals")
add_links = Kernel("build.links", "add_links")

locate_rows = Kernel("stored.places", "locate_rows", brief=True)
snap_to_grid = Kernel("stored.grid", "snap_to_grid")
describe_copies = Kernel("stored.copies", "describe_copies", brief=True)
decode_copies = Kernel("stored.copies", "decode_copies")
read_token_ids = Kernel("stored.copies", "read_token_ids")
copy_spans = Kernel("stored.copies", "copy_spans")
write_grid_copies = Kernel("stored.copies", "write_grid_copies")
write_stretches = Kernel("stored.copies", "write_stretches")

fill_query = Kernel("search.query", "fill_query", brief=True)
find_centroids = Kernel("search.walk", "find_centroids")
nearest_by_walk = Kernel("search.assign", "nearest_by_walk")
choose_probes = Kernel("search.probes", "choose_probes")
gather = Kernel("search.gather", "gather")
sift = Kernel("search.shortlist", "sift")
refine = Kernel("search.shortlist", "refine")
rescore = Kernel("search.screen", "rescore")
score_copies = Kernel("search.maxsim", "score_copies")
