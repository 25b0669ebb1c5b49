"""The kernels that Python calls. Each is documented in the module named here."""

from tachiomdb.kernels.jit.loader import Kernel

plain_peak = Kernel("simd.quantise", "plain_peak", brief=True)
quantise = Kernel("simd.quantise", "quantise")
decode_picks = Kernel("build.nearest", "decode_picks")
assign = Kernel("build.nearest", "assign")
add_by_label = Kernel("build.nearest", "add_by_label")
fit_groups = Kernel("build.kmeans", "fit_groups")
add_moments = Kernel("build.kmeans", "add_moments")
encode = Kernel("build.pq", "encode")
add_residuals = Kernel("build.pq", "add_residuals")

fill_query = Kernel("search.query", "fill_query", brief=True)
find_centroids = Kernel("search.walk", "find_centroids")
gather = Kernel("search.gather", "gather")
shortlist = Kernel("search.shortlist", "shortlist")
rescore = Kernel("search.maxsim", "rescore")
