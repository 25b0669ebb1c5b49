"""Adding links to the centroid graph."""

from tachiomdb.kernels.arrays import I64_1D, U32_2D
from tachiomdb.kernels.jit.compiler import loop


@loop
def add_links(neighbours: U32_2D, sources: I64_1D, targets: I64_1D) -> None:
    """Link sources [n] to targets [n] in neighbours [centroids, degree], while there is room.

    A node's spare places come last, and hold the node itself.
    """
    for i in range(len(sources)):
        links = neighbours[sources[i]]
        for j in range(len(links)):
            if links[j] == targets[i] or links[j] == sources[i]:
                links[j] = targets[i]
                break
