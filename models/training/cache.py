"""An on-disk cache of intermediate training results, so that an interrupted run can resume."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor

from threadcred.models.arrays import Array, Floats
from threadcred.models.encoders.config import EncoderConfig
from threadcred.models.encoders.encoder import TOKENIZE_BATCH_SIZE, Encoder, Precision, Progress


class Cache:
    """A key-value store in SQLite. A key is any JSON-serializable value. Several processes can share a cache."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._database = sqlite3.connect(directory / "cache.sqlite", timeout=600)
        self._database.execute("CREATE TABLE IF NOT EXISTS kept (key BLOB PRIMARY KEY, value BLOB NOT NULL)")

    def get(self, key: object) -> bytes | None:
        row = self._database.execute("SELECT value FROM kept WHERE key = ?", [compute_fingerprint(key)]).fetchone()
        return None if row is None else bytes(row[0])

    def put(self, pairs: Iterable[tuple[object, bytes]]) -> None:
        rows = [(compute_fingerprint(key), value) for key, value in pairs]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO kept VALUES (?, ?)", rows)

    def get_or_compute_arrays(self, key: object, compute: Callable[[], Mapping[str, Array]]) -> dict[str, Array]:
        """Return the arrays cached under `key`. On a miss, call `compute` and cache its result."""
        if (serialized := self.get(key)) is None:
            serialized = save({name: np.ascontiguousarray(array) for name, array in compute().items()})
            self.put([(key, serialized)])
        return load(serialized)


def compute_fingerprint(value: object) -> bytes:
    return hashlib.blake2b(msgspec.json.encode(value), digest_size=16).digest()


class CachedEncoder(Encoder):
    """An encoder with cached outputs. Token vectors are float16 on the CPU, as a data set of articles has millions."""

    def __init__(self, config: EncoderConfig, device: torch.device, precision: Precision, cache: Cache) -> None:
        super().__init__(config, device, precision)
        self._cache = cache
        # A local directory has no revision and its files can be replaced, so the key includes modification times.
        modification_times = [file.stat().st_mtime_ns for file in sorted(Path(self.config.name).glob("*"))]
        self.identity = compute_fingerprint((self.config, modification_times, self.precision))

    def embed_texts(self, texts: Sequence[str], progress: Progress | None = None) -> dict[str, Floats]:
        def encode_batch(batch: Sequence[str]) -> dict[str, bytes]:
            return {text: row.tobytes() for text, row in Encoder.embed_texts(self, batch, progress).items()}

        cached = self._get_or_encode("mean", texts, encode_batch, progress)
        return {text: np.frombuffer(value, np.float32) for text, value in cached.items()}

    def embed_tokens(self, texts: Sequence[str], progress: Progress | None = None) -> dict[str, Tensor]:
        def encode_batch(batch: Sequence[str]) -> dict[str, bytes]:
            encoded = Encoder.embed_tokens(self, batch, progress)
            return {text: rows.half().cpu().numpy().tobytes() for text, rows in encoded.items()}

        cached = self._get_or_encode("tokens", texts, encode_batch, progress)
        return {
            text: torch.frombuffer(bytearray(cached.pop(text)), dtype=torch.float16).view(-1, self.size)
            for text in list(cached)
        }

    def _get_or_encode(
        self,
        kind: str,
        texts: Sequence[str],
        encode_batch: Callable[[Sequence[str]], Mapping[str, bytes]],
        progress: Progress | None,
    ) -> dict[str, bytes]:
        cached = {text: value for text in texts if (value := self._cache.get((self.identity, kind, text)))}
        missing = [text for text in texts if text not in cached]
        for start in range(0, len(missing), TOKENIZE_BATCH_SIZE):
            encoded = encode_batch(missing[start : start + TOKENIZE_BATCH_SIZE])
            self._cache.put(((self.identity, kind, text), value) for text, value in encoded.items())
            cached |= encoded
        return cached
