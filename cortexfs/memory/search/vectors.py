"""The vectors of all indexed passages: in memory for searching, and in embeddings.db for reuse.

They are stored by the digest of a record's passages. So a rebuilt index, a moved file or a restart
of the indexer embeds nothing again.

The indexer holds the model, embeds records in the background, and exits after five idle minutes.
Words alone serve until it is ready. A search waits for the model to load, but an agent's turn does
not, so the first message after a pause is recalled by words. The vectors take about 2.5 KB of
memory for each passage while the indexer is awake.
"""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import msgspec
import numpy

from cortexfs.host.files import remove_if_exists
from cortexfs.memory.scope import Progress
from cortexfs.memory.search import passages, word_matching
from cortexfs.memory.search.index import index_path, open_snapshot
from cortexfs.memory.search.local_model import LocalEmbedder
from cortexfs.memory.search.passages import BITS
from cortexfs.service.instance import Instance

_BATCH = 100
# It is part of each digest, so that entries in an earlier form are replaced.
_FORMAT = 2
# What a passage loses for being like all the others, as greetings and boilerplate are.
_TYPICAL = 0.85


def cache_path(instance: Instance) -> str:
    return f"{os.path.dirname(index_path(instance))}/embeddings.db"


def texts_of(text: str, offset: int, is_code: bool) -> list[str]:
    """Return what is embedded for each passage of a record."""
    spans = passages.split(text, offset, is_code)[: 1 << BITS - 1]
    return [
        f"{headings if is_code else ''} {text[start:end]}".strip() for start, end, headings in spans
    ]


class PassageVectors:
    """Follows the index. The indexer owns it; one thread updates it while others search it."""

    def __init__(self, instance: Instance, embedder: LocalEmbedder) -> None:
        self._instance = instance
        self._embedder = embedder
        self._lock = threading.Lock()
        self._generation = ""
        self._clear()

    def _clear(self) -> None:
        self._digests: dict[int, bytes] = {}
        self._count = 0
        self._words: dict[int, bytes] = {}
        """The signs of each passage's token vectors, by its rowid."""
        self._matrix = numpy.empty((0, self._embedder.size), numpy.float32)
        self._places = numpy.empty((0, 2), numpy.int64)
        """Each vector's rowid in the index, and its scope's key."""

    def _embed(self, texts: list[str], step: Callable[[], None]) -> bytes:
        """Return a record's entry for the cache."""
        vectors, words = [], []
        for text in texts:
            step()
            embedded = self._embedder.embed(text)
            vectors.append(embedded.vector)
            words.append(word_matching.signs(embedded.words))
        return msgspec.msgpack.encode((numpy.array(vectors, numpy.float16).tobytes(), words))

    def _append(self, key: int, scope: int, entry: bytes) -> None:
        data, words = msgspec.msgpack.decode(entry, type=tuple[bytes, list[bytes]])
        vectors = numpy.frombuffer(data, numpy.float16).reshape(-1, self._embedder.size)
        with self._lock:
            self._words.update(enumerate(words, key << BITS))
            start, end = self._count, self._count + len(vectors)
            if end > len(self._matrix):
                self._matrix = numpy.resize(self._matrix, (end + end // 2, self._embedder.size))
                self._places = numpy.resize(self._places, (len(self._matrix), 2))
            self._matrix[start:end] = vectors
            self._places[start:end, 0] = (key << BITS) + numpy.arange(len(vectors))
            self._places[start:end, 1] = scope
            self._count = end

    def _drop(self, keys: set[int]) -> None:
        with self._lock:
            places = self._places[: self._count]
            dropped = numpy.isin(places[:, 0] >> BITS, list(keys))
            places[dropped, 1] = -1
            for row in places[dropped, 0].tolist():
                del self._words[row]
        for key in keys:
            del self._digests[key]

    def _bodies(self, keys: list[int]) -> Iterator[tuple[int, int, list[str]]]:
        # The snapshot keeps writers waiting, so close it before any embedding.
        with closing(open_snapshot(self._instance)) as db:
            query = f"""SELECT key, scope, text, offset, is_code FROM file JOIN body USING (key),
                generation g WHERE key IN ({",".join(map(str, keys))}) AND g.id = ?"""
            rows = db.execute(query, (self._generation,)).fetchall()
        for key, scope, *body in rows:
            yield key, scope, texts_of(*body)

    def _update(self, cache: sqlite3.Connection, progress: Progress) -> None:
        with closing(open_snapshot(self._instance)) as db:
            (generation,) = db.execute("SELECT id FROM generation").fetchone()
            query = "SELECT key FROM file WHERE kind != 'skipped'"
            present = {key for (key,) in db.execute(query)}
        if is_new := generation != self._generation:
            with self._lock:
                self._generation = generation
                self._clear()
        if removed := self._digests.keys() - present:
            self._drop(removed)
        missing, done = sorted(present - self._digests.keys()), 0
        for start in range(0, len(missing), _BATCH):
            for key, scope, texts in self._bodies(missing[start : start + _BATCH]):
                identity = repr((_FORMAT, self._embedder.identity, texts))
                digest = hashlib.sha256(identity.encode()).digest()[:16]
                query = "SELECT data FROM vector WHERE digest = ?"
                if not (row := cache.execute(query, (digest,)).fetchone()):
                    row = (self._embed(texts, partial(progress, "embedding", done, len(missing))),)
                    cache.execute("INSERT INTO vector VALUES (?, ?)", (digest, *row))
                self._append(key, scope, row[0])
                self._digests[key], done = digest, done + 1
            cache.commit()
        if removed or (is_new and present):
            unused = {row[0] for row in cache.execute("SELECT digest FROM vector")}
            unused.difference_update(self._digests.values())
            with cache:
                cache.executemany("DELETE FROM vector WHERE digest = ?", zip(unused))

    def update(self, progress: Progress) -> None:
        """Embed what is new in the index, and forget what has left it."""
        for is_last_try in (False, True):
            try:
                with closing(sqlite3.connect(cache_path(self._instance))) as cache:
                    cache.execute("PRAGMA secure_delete = ON")
                    cache.execute(
                        "CREATE TABLE IF NOT EXISTS vector(digest BLOB PRIMARY KEY, data)"
                    )
                    return self._update(cache, progress)
            except (sqlite3.DatabaseError, ValueError, msgspec.DecodeError) as error:
                if is_last_try or isinstance(error, sqlite3.OperationalError):
                    raise
                remove_if_exists(cache_path(self._instance))
        return None

    def nearest(
        self, query: str, generation: str, scope_keys: list[int], count: int
    ) -> tuple[list[tuple[int, float]], float]:
        """Return the rowids and similarities of the nearest passages, and the mean similarity."""
        vector = self._embedder.embed(query).vector
        with self._lock:
            size = self._count if generation == self._generation else 0
            matrix, places = self._matrix[:size], self._places[:size]
        inside = numpy.isin(places[:, 1], scope_keys)
        similarity, rows = (matrix @ vector)[inside], places[inside, 0]
        if not len(rows):
            return [], 0
        best = numpy.argpartition(-similarity, min(count, len(rows) - 1))[:count]
        found = zip(rows[best].tolist(), similarity[best].tolist(), strict=True)
        return list(found), float(similarity.mean())

    def rescore(
        self, query: str, generation: str, scope_keys: list[int], rows: list[int]
    ) -> list[tuple[int, float]]:
        """Return what a closer look adds to the scores of these passages."""
        with self._lock:
            size = self._count if generation == self._generation else 0
            matrix, places, known = self._matrix[:size], self._places[:size], self._words
        chosen = numpy.isin(places[:, 0], rows)
        if not chosen.any():
            return []
        scores = word_matching.match_words(self._embedder.embed(query).words, rows, known)
        centre = numpy.isin(places[:, 1], scope_keys).astype(numpy.float32) @ matrix
        typical = matrix[chosen] @ centre / (numpy.linalg.norm(centre) or 1)
        losses = (_TYPICAL * (typical - typical.mean())).tolist()
        pairs = zip(places[chosen, 0].tolist(), losses, strict=True)
        return [(row, scores.get(row, 0) - loss) for row, loss in pairs]
