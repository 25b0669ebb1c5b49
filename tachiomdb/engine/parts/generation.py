"""A generation on disk: what one training run made."""

import numpy as np

from tachiomdb.index.byte_vectors import ByteVectors, Targets
from tachiomdb.index.coding import Coder
from tachiomdb.index.pq import Codebook
from tachiomdb.index.tac import Vocabulary
from tachiomdb.index.training import Trained
from tachiomdb.storage.parts import PartReader, PartWriter
from tachiomdb.storage.transaction import Transaction


def write_generation(part: PartWriter, trained: Trained) -> None:
    clustering, vocabulary = trained.clustering, trained.clustering.vocabulary
    part.write_summary(
        {
            "centroids": part.write_paged("centroids", clustering.centroids.values),
            "graph": part.write_paged("graph", trained.graph.neighbours),
            "codebook": part.write_paged("codebook", trained.codes),
            "scales": clustering.centroids.scales,
            "radii": clustering.radii,
            "usual_radius": float(np.quantile(clustering.radii, 0.99)),
            "penalties": trained.penalties,
            "starts": clustering.starts,
            "mean": clustering.mean,
            "tokens": vocabulary.tokens,
            "groups": vocabulary.groups,
            "routers": [vocabulary.routers.values, vocabulary.routers.scales],
            "entries": trained.graph.entry_points,
            "code_penalties": Codebook.of(trained.codes).penalties,
            "largest_norm": trained.largest_norm,
            "longest_residual": trained.longest_residual,
        }
    )


class Generation:
    """Centroids, graph and codebook are read in place, unless `in_memory`."""

    def __init__(self, txn: Transaction, number: int, in_memory: bool = False) -> None:
        self.part = part = PartReader(number, in_memory)
        summary = part.read_summary(txn)
        centroids, self.neighbours, codes = (
            part.read_paged(txn, name, summary[name]) for name in ("centroids", "graph", "codebook")
        )
        self.entry_points, self.radii = summary["entries"], summary["radii"]
        self.usual_radius: float = summary["usual_radius"]
        self.largest_norm: float = summary["largest_norm"]
        self.coder = Coder(
            summary["mean"],
            Vocabulary(summary["tokens"], summary["groups"], ByteVectors(*summary["routers"])),
            Targets(centroids, summary["scales"], summary["penalties"], summary["starts"], part),
            Codebook(codes, summary["code_penalties"], part),
            summary["longest_residual"],
        )
