"""Brute-force MaxSim and BM25 over plain dicts, and made-up collections to hold against them."""

import math
import re
import time
import zlib

import numpy as np

from tachiomdb import Document, Encoded


def maxsim(query, vectors):
    return float((np.asarray(vectors, float) @ np.asarray(query, float).T).max(axis=0).sum())


def tolerance(query, truth, precision=1 / 127):
    """What rounding each value to `precision` of its row's largest can do to a score."""
    peak = max((np.abs(vectors).max() for vectors in truth.values()), default=0)
    return 2 * precision * peak * float(np.linalg.norm(np.linalg.norm(query, axis=1))) + 1e-30


def score_tolerance(query, truth):
    """That, and six standard deviations of what the compact copy's coarsest grid can do."""
    size = max(
        (np.sqrt((np.float64(v) ** 2).mean(axis=1)).max() for v in truth.values()), default=0
    )
    return tolerance(query, truth) + 0.2 * size * float(np.linalg.norm(np.float64(query)))


def assert_stored(found, given):
    """Each vector is within the compact copy's rounding of the one given."""
    errors, lengths = (np.linalg.norm(np.float64(v), axis=1) for v in (found - given, given))
    assert (errors <= 0.06 * lengths).all()


def ranks_right(hits, query, truth, k):
    """Check what every search promises; return the share of hits that belong in the top k."""
    scores = {key: maxsim(query, vectors) for key, vectors in truth.items()}
    best, slack = sorted(scores.values(), reverse=True)[:k], tolerance(query, truth)
    assert len({hit.id for hit in hits}) == len(hits) == len(best)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    score_slack = score_tolerance(query, truth)
    for hit in hits:
        assert abs(hit.score - scores[hit.id]) <= score_slack
    return np.mean([scores[hit.id] >= best[-1] - slack / 2 for hit in hits]) if hits else 1.0


def assert_exact(hits, query, truth, k):
    """Each rank holds the true document, or one that rounding cannot tell from it."""
    ranks_right(hits, query, truth, k)
    best = sorted((maxsim(query, vectors) for vectors in truth.values()), reverse=True)[:k]
    found = [maxsim(query, truth[hit.id]) for hit in hits]
    np.testing.assert_allclose(found, best, rtol=0, atol=score_tolerance(query, truth))


def as_truth(documents):
    return {document.id: document.vectors for document in documents}


class Language:
    """Words with a vector each, used by Zipf's law, and moved a little by their context."""

    def __init__(self, dimension=32, words=400, scale=1.0, noise=0.4, seed=0):
        self.rng = np.random.default_rng(seed)
        self.words = self.rng.standard_normal((words, dimension))
        self.scale, self.noise = scale / np.sqrt(dimension), noise

    def say(self, token_ids):
        vectors = self.words[token_ids]
        moved = vectors + self.noise * self.rng.standard_normal(vectors.shape)
        return (self.scale * moved).astype(np.float32)

    def token_ids(self, count):
        return (len(self.words) ** self.rng.random(count)).astype(np.int64) - 1

    def query(self, tokens=8):
        return self.say(self.token_ids(tokens))

    def rare_query(self, tokens=8):
        """Of all words alike. Common words tie in many documents, which defeats an index."""
        return self.say(self.rng.integers(len(self.words), size=tokens))

    def document(self, document_id, tokens=30):
        token_ids = self.token_ids(self.rng.integers(tokens // 2 + 1, tokens * 3 // 2 + 1))
        return Document(document_id, self.say(token_ids), token_ids)

    def documents(self, count, first=0, tokens=30):
        return [self.document(number, tokens) for number in range(first, first + count)]


def used_the_index(cursor, documents):
    """Whether the index chose the hits, with no more than a short tail scored exactly."""
    counts = {stage.name: stage.candidates for stage in cursor.stages}
    return "rescore" in counts and counts.get("exact", 0) <= documents / 10


def recall_of(con, queries, truth, k=10, served_by="index", **options):
    """The share of true hits. Exact scoring always gets 1, so a test says what is to serve it.

    `served_by` is "index", "exact" or "either". A tenth of the queries may go the other way,
    since each search decides for itself whether the index is worth going on with.
    """
    cursors = [con.search(query, k, **options) for query in queries]
    indexed = sum(used_the_index(cursor, len(truth)) for cursor in cursors)
    served = {"index": indexed, "exact": len(queries) - indexed, "either": len(queries)}[served_by]
    assert served >= 0.9 * len(queries), f"the index served {indexed} of {len(queries)} queries"
    found = [(cursor.fetchall(), query) for cursor, query in zip(cursors, queries, strict=True)]
    for hits, query in found[:3]:  # scores are those of the vectors as stored, far more closely
        stored = {hit.id: con.get(hit.id).vectors for hit in hits[:10]}
        for hit in hits[:10]:
            assert abs(hit.score - maxsim(query, stored[hit.id])) <= tolerance(query, stored)
    return np.mean([ranks_right(hits, query, truth, k) for hits, query in found])


def recall(con, language, truth, queries=30, tokens=8, rare=False, served_by="index", **options):
    """`recall_of` new queries. By default the index must serve them."""
    asked = [(language.rare_query if rare else language.query)(tokens) for _ in range(queries)]
    return recall_of(con, asked, truth, served_by=served_by, **options)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


class WordEncoder:
    """A fixed random vector for each word. It cuts long texts off, as real models do."""

    name, document_length, query_length = "words", 24, 8

    def __init__(self):
        self.encoded = []

    def tokenize(self, text, is_query):
        words = re.finditer(r"\w+|[,.]", text)
        return [(0, 0, 0), *((zlib.crc32(w[0].lower().encode()), *w.span()) for w in words)]

    def _encode(self, text, length):
        punctuation = {zlib.crc32(b","), zlib.crc32(b".")}
        ids = [
            token for token, *_ in self.tokenize(text, False)[:length] if token not in punctuation
        ]
        vectors = np.array([np.random.default_rng(token).standard_normal(48) for token in ids])
        return Encoded(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), ids)

    def encode_documents(self, texts):
        self.encoded += texts
        return [self._encode(text, self.document_length) for text in texts]

    def encode_queries(self, texts):
        return [self._encode(text, self.query_length).vectors for text in texts]


def bm25(words, texts):
    """Each text's score for a list of words, if it has any. texts maps ids to lists of words."""
    texts = {key: own for key, own in texts.items() if own is not None}
    mean_length, scores = sum(map(len, texts.values())) / max(len(texts), 1), {}
    for word in words:
        counts = {key: own.count(word) for key, own in texts.items() if word in own}
        rarity = math.log(1 + (len(texts) - len(counts) + 0.5) / (len(counts) + 0.5))
        for key, count in counts.items():
            damping = 1.2 * (0.25 + 0.75 * len(texts[key]) / mean_length)
            scores[key] = scores.get(key, 0) + rarity * count * 2.2 / (count + damping)
    return scores


def has_phrase(words, phrase):
    return any(words[at : at + len(phrase)] == phrase for at in range(len(words or ())))


def assert_top(hits, scores, k):
    """The hits are the best k of a dict of scores, in which ties are in order of age."""
    best = sorted(scores, key=lambda key: -round(scores[key], 9))[:k]
    assert [hit.id for hit in hits] == best
    np.testing.assert_allclose([hit.score for hit in hits], [scores[key] for key in best], 0, 1e-8)
