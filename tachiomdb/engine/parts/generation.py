"""A generation on disk: what one training run made."""

from typing import Self

import numpy as np

from tachiomdb.index.assigning import Assigner
from tachiomdb.index.byte_vectors import NO_SIDE_TABLE, ByteVectors, Targets
from tachiomdb.index.coding import Coder
from tachiomdb.index.grid import Grid, in_whole_numbers, whole_mean
from tachiomdb.index.pq import Codebook
from tachiomdb.index.tac import Vocabulary
from tachiomdb.index.training import Trained
from tachiomdb.kernels.layout import CODES, LENGTH_MASK, WORD, Centroids, Decoder, paged
from tachiomdb.storage.parts import PagedChunks, PartReader, PartWriter
from tachiomdb.storage.transaction import Transaction


def write_generation(part: PartWriter, trained: Trained) -> None:
    clustering, assigner = trained.clustering, trained.assigner
    vocabulary = assigner.vocabulary
    part.write_summary(
        {
            "centroids": part.write_paged("centroids", clustering.centroids.values),
            "graph": part.write_paged("graph", trained.graph.neighbours),
            "codebook": part.write_paged("codebook", trained.codes),
            "scales": clustering.centroids.scales,
            "radii": clustering.radii,
            "usual_radius": float(np.quantile(clustering.radii, 0.99)),
            "penalties": assigner.centroids.penalties,
            "starts": clustering.starts,
            "mean": clustering.mean,
            "tokens": vocabulary.tokens,
            "groups": vocabulary.groups,
            "routers": [vocabulary.routers.values, vocabulary.routers.scales],
            "entries": trained.graph.entry_points,
            "code_penalties": Codebook.of(trained.codes).penalties,
            "largest_norm": assigner.walked.largest_norm,
            "longest_residual": trained.longest_residual,
            "poor_residual": assigner.poor_residual,
            "precision": trained.precision,
        }
    )


class Generation:
    """Centroids and graph are read in place, unless `in_memory`.

    Searches verify the chunks that they need. Coding vectors needs the `whole`.
    """

    def __init__(self, txn: Transaction, number: int, in_memory: bool = False) -> None:
        self.part = part = PartReader(number, in_memory)
        summary = part.read_summary(txn)
        self.vectors, self.graph, codebook = (
            PagedChunks(part, name, summary[name]) for name in ("centroids", "graph", "codebook")
        )
        codes = codebook.copy(txn, np.float32).reshape(-1, CODES, WORD)
        self.entry_points, self.radii = summary["entries"], summary["radii"]
        self.mean_radius = float(self.radii.mean())
        self.usual_radius: float = summary["usual_radius"]
        self.largest_norm: float = summary["largest_norm"]
        self.trained = Targets(
            self.vectors.paged, summary["scales"], summary["penalties"], summary["starts"], part
        )
        assigner = Assigner(
            Vocabulary(summary["tokens"], summary["groups"], ByteVectors(*summary["routers"])),
            self.trained,
            self.centroids(NO_SIDE_TABLE, 0),
            summary.get("poor_residual", np.inf),  # format 1 kept every vector with its stand-in
        )
        book = Codebook(paged(codes), summary["code_penalties"], codes)
        self.coder = Coder(summary["mean"], assigner, book, summary["longest_residual"])
        precision = summary.get("precision")  # format 1 had no grid
        self.grid = Grid(self.coder.mean, precision) if precision else None
        whole, unit = in_whole_numbers(codes.ravel(), 127)
        self._whole_codes = whole.astype(np.int8).view(np.int32)
        self._whole_mean = whole_mean(summary["mean"])
        self._code_unit = float(unit)

    def whole(self, txn: Transaction) -> Self:
        for array in (self.vectors, self.graph):
            if not array.complete:
                array.verify(txn)
        return self

    def stand_in_share(self) -> float:
        """Of the centroids."""
        starts = self.trained.starts
        return float(starts[len(self.coder.assigner.vocabulary.routers)] / starts[-1])

    def centroids(self, side: ByteVectors, side_norm: float) -> Centroids:
        """With a side table, which the caller keeps alive."""
        trained, norm = self.trained, max(self.largest_norm, side_norm)
        return Centroids(
            trained.vectors,
            trained.scales,
            side.paged,
            side.scales,
            self.graph.paged,
            self.entry_points,
            norm,
        )

    def decoder(self, side: ByteVectors) -> Decoder:
        """With a side table, which the caller keeps alive."""
        coder, length_step = self.coder, self.coder.longest_residual / LENGTH_MASK
        return Decoder(
            self.trained.vectors,
            self.trained.scales,
            side.paged,
            side.scales,
            coder.codebook.codes,
            length_step,
            coder.mean,
            self._whole_codes,
            self._code_unit * length_step,
            self._whole_mean,
        )


def mean_decoder(mean: np.ndarray) -> Decoder:
    """For documents without codes, given a mean float32 [width]."""
    nothing, no_scales = ByteVectors.join([], len(mean)).paged, np.empty(0, np.float32)
    no_codes = np.empty(0, np.int32)
    return Decoder(
        nothing, no_scales, nothing, no_scales, nothing, 0, mean, no_codes, 0, whole_mean(mean)
    )
