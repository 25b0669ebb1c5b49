"""Token-aware clustering: one k-means per token, with stand-ins where token ids say nothing."""

from dataclasses import dataclass

import numpy as np

from tachiomdb.index import allocation
from tachiomdb.index.byte_vectors import ByteVectors, batches, order_by, squared_norms, starts_of
from tachiomdb.index.kmeans import Clusters, kmeans
from tachiomdb.index.sampling import Sample, stand_in_size
from tachiomdb.index.workers import BATCH_VALUES, Workers
from tachiomdb.kernels.compiled import add_moments
from tachiomdb.kernels.layout import NO_TOKEN

UNSEEN, POOLED = -1, -2  # in place of a group: gets a side centroid; goes to a stand-in

_OVERSIZED = 0.1  # a token with this share of all vectors is split
_USELESS = 0.9  # ids that leave this share of the variance unexplained are ignored
_SMALLEST_POOL = 1024  # fewer vectors make stand-ins too poor for those that follow
_VECTORS_PER_ROUTER = 128
_GROUP_VALUES = 1 << 25  # floats of one token's vectors in memory, at most


@dataclass(frozen=True)
class Vocabulary:
    """Finds each vector's group of centroids. The stand-in tokens are the first groups."""

    tokens: np.ndarray  # int64 [known], sorted
    groups: np.ndarray  # int64 [known + 1]: a group, POOLED or UNSEEN; the last for other tokens
    routers: ByteVectors  # the centred mean of each stand-in token

    def look_up(self, tokens: np.ndarray) -> np.ndarray:
        """The group int64 [n], POOLED or UNSEEN, of tokens int64 [n]."""
        distinct, labels = np.unique(tokens, return_inverse=True)  # sorted, they search faster
        at = np.minimum(np.searchsorted(self.tokens, distinct), len(self.tokens) - 1)
        return self.groups[np.where(self.tokens[at] == distinct, at, -1)][labels]

    def route(self, centred: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """The group int64 [n], or UNSEEN, of centred float32 [n, width] with tokens int64 [n]."""
        groups = self.look_up(tokens)
        pooled = groups == POOLED
        if pooled.any():
            routers = self.routers.as_targets(np.array([0, len(self.routers)]))
            groups[pooled] = routers.assign(centred, np.where(pooled, 0, -1))[pooled]
        return groups


@dataclass(frozen=True)
class Clustering:
    mean: np.ndarray  # float32 [width], taken off every vector and centroid
    vocabulary: Vocabulary
    centroids: ByteVectors
    radii: np.ndarray  # float32 [centroids], the mean length of their residuals
    starts: np.ndarray  # int64 [groups + 1], each group's centroids


def _moments(stored: ByteVectors, mean: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Each label's sum, sum of squared norms and count, float64 [count, width + 2]."""
    moments = np.zeros((count, len(mean) + 2))
    add_moments(stored.paged, stored.scales, mean, labels, np.empty_like(mean), moments)
    return moments


def _scatter(moments: np.ndarray) -> np.ndarray:
    """From moments [..., width + 2], the sums float64 [...] of squared distances to the means."""
    shift = squared_norms(moments[..., :-2]) / np.maximum(moments[..., -1], 1)
    return np.maximum(moments[..., -2] - shift, 0)


def _ids_are_useful(sample: Sample, mean: np.ndarray, labels: np.ndarray, count: int) -> bool:
    named = sample.tokens != NO_TOKEN
    vectors, kinds = np.count_nonzero(named), count - (not named.all())
    if vectors == kinds:
        return True
    moments = _moments(sample.vectors, mean, np.where(named, labels, -1), count)
    within, overall = _scatter(moments).sum(), _scatter(moments.sum(axis=0))
    return bool(within / (vectors - kinds) <= _USELESS * overall / (vectors - 1))


def _train_routers(sample: Sample, mean: np.ndarray, members: np.ndarray) -> ByteVectors:
    """Stand-in tokens for the sample's vectors members int64 [n], by a coarse k-means."""
    if not len(members):
        return ByteVectors.join([], len(mean))
    wanted = int(np.ceil(sample.weights[members].sum() / stand_in_size(sample.weights.sum())))
    picks = np.random.default_rng(0).permutation(members)[: wanted * _VECTORS_PER_ROUTER]
    vectors = sample.vectors.decode(picks) - mean
    return ByteVectors.quantise(
        kmeans(vectors, np.array([len(picks)]), np.array([wanted]), 0).centroids
    )


def _learn_vocabulary(sample: Sample, mean: np.ndarray) -> Vocabulary:
    tokens, labels = np.unique(sample.tokens, return_inverse=True)
    counts = np.bincount(labels, sample.weights)
    if len(tokens) > max(counts.sum() / 2, _SMALLEST_POOL):
        # Ids that hardly repeat are no vocabulary, and a new one is no new word.
        routers = _train_routers(sample, mean, np.arange(len(labels)))
        return Vocabulary(np.array([NO_TOKEN]), np.array([POOLED, POOLED]), routers)

    pooled = (tokens == NO_TOKEN) | (counts > max(_OVERSIZED * counts.sum(), _SMALLEST_POOL))
    if not _ids_are_useful(sample, mean, labels, len(tokens)):
        pooled[:] = True
    worth_pooling = pooled.all() or counts[pooled].sum() >= _SMALLEST_POOL
    routers = _train_routers(sample, mean, np.flatnonzero(pooled[labels] & worth_pooling))
    own_groups = len(routers) + np.cumsum(~pooled) - 1
    groups = np.where(pooled, POOLED if worth_pooling else UNSEEN, own_groups)
    return Vocabulary(tokens, np.append(groups, UNSEEN), routers)


def _allocate(
    counts: np.ndarray, spreads: np.ndarray, stand_ins: int, total: int | None
) -> np.ndarray:
    """Centroids int64 [groups], from the groups' counts and spreads float64 [groups]."""
    pool, own = slice(stand_ins), slice(stand_ins, None)
    pooled = counts[pool].sum()
    # Stand-ins get no centroid for each rare word, so they get about as many as a vocabulary
    # would bring, which grows with the root of the text.
    for_pool = int(max(pooled / allocation.TOKENS_PER_CENTROID, 30 * np.sqrt(pooled)))
    for_own = allocation.default_budget(counts[own])
    if total is not None:
        for_own = total * for_own // (for_pool + for_own)
    shares = allocation.allocate(counts[own], spreads[own], for_own)
    for_pool = for_pool if total is None else total - shares.sum()
    return np.append(allocation.allocate(counts[pool], spreads[pool], for_pool, theta=4), shares)


def cluster(sample: Sample, workers: Workers, centroids: int | None = None) -> Clustering:
    stored, width = sample.vectors, sample.vectors.values.shape[1]
    spaced = np.arange(0, len(stored), max(1, len(stored) * width // BATCH_VALUES))
    mean = np.average(stored.decode(spaced), 0, sample.weights[spaced].astype(np.float64))
    mean = mean.astype(np.float32)
    vocabulary = _learn_vocabulary(sample, mean)
    stand_ins = len(vocabulary.routers)
    count = max(stand_ins, vocabulary.groups.max() + 1)

    def route(picks: np.ndarray) -> np.ndarray:
        if not stand_ins:
            return vocabulary.look_up(sample.tokens[picks])
        return vocabulary.route(stored.decode(picks) - mean, sample.tokens[picks])

    routed = []
    for part in workers.map(route, batches(len(stored), width)):
        routed.append(part)
        workers.report("clustering", 0, len(stored))
    groups = np.concatenate(routed)
    order = order_by(groups)
    sizes = np.bincount(groups[order], minlength=count)
    counts = np.bincount(groups[order], sample.weights[order], minlength=count)
    spreads = _scatter(_moments(stored, mean, groups, count)) / sizes.clip(1)
    wanted = _allocate(counts, spreads, stand_ins, centroids)
    starts = starts_of(sizes)

    def fit(batch: np.ndarray) -> Clusters:
        picks, taken = order[starts[batch[0]] : starts[batch[-1] + 1]], sizes[batch]
        if taken[-1] > (most := _GROUP_VALUES // width):  # only a batch's last group is large
            others = len(picks) - taken[-1]
            spaced = others + np.arange(most) * taken[-1] // most
            picks, taken = np.append(picks[:others], picks[spaced]), np.append(taken[:-1], most)
        vectors = stored.decode(picks)
        vectors -= mean
        return kmeans(vectors, taken, wanted[batch], int(batch[0]))

    used = np.flatnonzero(sizes)
    together = np.split(used, np.flatnonzero(np.diff(starts[used] * width // BATCH_VALUES)) + 1)
    # A stand-in that drew no vector keeps its router as its one centroid.
    idle = np.flatnonzero(sizes == 0)
    parts, radii, owners = [vocabulary.routers[idle]], [np.zeros(len(idle), np.float32)], [idle]
    for clusters, batch in zip(workers.map(fit, together), together, strict=True):
        parts.append(ByteVectors.quantise(clusters.centroids))
        radii.append(clusters.radii)
        owners.append(np.repeat(batch, clusters.counts))
        workers.report("clustering", int(starts[batch[-1] + 1]), len(order))
    by_group = np.argsort(np.concatenate(owners), kind="stable")
    return Clustering(
        mean,
        vocabulary,
        ByteVectors.join(parts, width)[by_group],
        np.concatenate(radii)[by_group],
        starts_of(np.bincount(np.concatenate(owners))),
    )
