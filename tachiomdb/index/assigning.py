"""Giving each vector a centroid: of its own token or, for a stand-in token, a nearer one."""

from dataclasses import dataclass

import numpy as np

from tachiomdb.index.byte_vectors import Targets, squared_norms
from tachiomdb.index.tac import Vocabulary
from tachiomdb.kernels.compiled import nearest_by_walk
from tachiomdb.kernels.layout import NO_TOKEN, Centroids, empty_query
from tachiomdb.kernels.spaces import empty_walk, none_missing

_DIMENSIONS_PER_BEAM = 16  # a walk loses its way more easily in more of them
_BEAMS = 6, 64  # at least, and at most


@dataclass(frozen=True)
class Assigner:
    vocabulary: Vocabulary
    centroids: Targets
    walked: Centroids  # the same with their graph, which whoever makes this keeps alive
    # A rare word's vectors scatter over many stand-ins, most of which have no centroid for it. So
    # one that is further than this from its stand-in's centroids looks for a nearer one elsewhere.
    poor_residual: float

    def _walk(self, vectors: np.ndarray) -> np.ndarray:
        """The nearest centroid int64 [n] that a walk meets, for vectors float32 [n, width]."""
        own, labels, missing = self.centroids, np.empty(len(vectors), np.int64), none_missing()
        work, space = empty_query(1, vectors.shape[1]), empty_walk(1, own.vectors.length)
        beam = int(np.clip(vectors.shape[1] // _DIMENSIONS_PER_BEAM, *_BEAMS))
        nearest_by_walk(self.walked, own.penalties, vectors, beam, work, space, missing, labels)
        assert not missing[0], "coding vectors needs the whole generation"
        return labels

    def assign(
        self, centred: np.ndarray, tokens: np.ndarray, all_nameless: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Labels int64 [n] and residuals float32 [n, width], of vectors with tokens int64 [n].

        A label is -1 where a token has no centroid. With `all_nameless`, no vector that lacks a
        token id is left so.
        """
        groups = self.vocabulary.route(centred, tokens)
        labels = self.centroids.assign(centred, groups)
        residuals = self.centroids.decode(np.maximum(labels, 0))
        np.subtract(centred, residuals, out=residuals)
        errors = np.where(labels < 0, np.inf, squared_norms(residuals))
        seeking = (groups >= 0) & (groups < len(self.vocabulary.routers))
        seeking &= errors > self.poor_residual**2
        seeking |= (labels < 0) & (tokens == NO_TOKEN) & all_nameless
        if len(at := np.flatnonzero(seeking)):
            at = at[np.argsort(labels[at], kind="stable")]  # like vectors share most of a walk
            found = self._walk(centred[at])
            left = centred[at] - self.centroids.decode(found)
            nearer = squared_norms(left) < errors[at]
            labels[at[nearer]], residuals[at[nearer]] = found[nearer], left[nearer]
        return labels, residuals
