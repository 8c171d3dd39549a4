"""Replies scored per second on a GPU. It needs no server, data or download, and ThreadCred need not be installed."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import torch

from benchmarks import synthetic
from benchmarks.baselines.scorers import Arrival, StockScorer
from benchmarks.report import print_report
from threadcred.models.arrays import Array, Floats
from threadcred.models.encoders.encoder import choose_device
from threadcred.models.gcal.inputs import build_views, collect_texts
from threadcred.models.scoring.inference import Model, StoryEncoding, Sums
from threadcred.services.runtime import tuning

STOCK_BATCH_SIZES = {"cpu": 32, "cuda": 512}
TOLERANCE = 0.02


class MemoryScorer:
    """Runs the same model steps as `threadcred scorer`, but keeps its state in dictionaries instead of Postgres."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._vectors: dict[str, Floats] = {}
        self._encodings: dict[str, StoryEncoding] = {}
        self._sums: dict[str, Sums] = {}

    def score_batch(self, arrivals: Sequence[Arrival]) -> Array:
        """Add `arrivals`, and return the two probabilities of each changed story, in id order."""
        model = self._model
        views = build_views((arrival.node for arrival in arrivals), model.config)
        roots = {id_: node.comment.text or "" for id_, node in arrivals if node.comment.depth == 0}
        self._encodings.update(zip(roots, model.encode_stories(list(roots.values())), strict=True))
        self._vectors |= model.encoders.reply.embed_texts(
            [text for text in collect_texts(views) if text not in self._vectors]
        )
        rows: defaultdict[str, list[Floats]] = defaultdict(list)
        for arrival, row in zip(arrivals, model.encode_comments(views, self._vectors), strict=True):
            rows[arrival.story_id].append(row)
        changed_ids = sorted(rows)
        encodings = [self._encodings[id_] for id_ in changed_ids]
        for id_, added in zip(changed_ids, model.sum_terms(encodings, [rows[id_] for id_ in changed_ids]), strict=True):
            self._sums[id_] = self._sums.get(id_, 0) + added
        return np.array([score[:2] for score in model.predict(encodings, [self._sums[id_] for id_ in changed_ids])])


@click.command()
@click.option("--posts", type=click.IntRange(1), default=200_000, show_default=True)
@click.option("--batch-size", type=click.IntRange(2), default=8192, show_default=True, help="Posts per batch.")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", show_default=True)
def gpu(posts: int, batch_size: int, device: str) -> None:
    """Compare one process with a caching baseline on the same device, using random weights of the shipped shape."""
    try:
        torch_device = choose_device(device)
    except ValueError as error:
        raise click.ClickException(str(error)) from error
    tuning.configure_process()
    arrivals = synthetic.generate_arrivals(batch_size + posts)
    warm_up_batch, *batches = (arrivals[start : start + batch_size] for start in range(0, len(arrivals), batch_size))
    reply_count = sum(arrival.node.comment.depth > 0 for batch in batches for arrival in batch)

    def measure_scorer(scorer: MemoryScorer | StockScorer) -> tuple[float, Array]:
        scorer.score_batch(warm_up_batch)
        tuning.configure_after_loading()  # as `threadcred scorer` does, and for the baselines too
        started = time.perf_counter()
        probabilities = [scorer.score_batch(batch) for batch in batches]  # NumPy results, so the device has finished
        return reply_count / (time.perf_counter() - started), np.vstack(probabilities)

    with tempfile.TemporaryDirectory() as directory:
        weights = synthetic.create_weights(Path(directory))
        rate, actual = measure_scorer(MemoryScorer(synthetic.build_model(weights, torch_device, "auto")))
        cached_rate, _ = measure_scorer(StockScorer(weights, torch_device, STOCK_BATCH_SIZES[device]))
        shallow_rate, expected = measure_scorer(
            StockScorer(weights, torch_device, STOCK_BATCH_SIZES[device], distilled=True)
        )
    max_difference = float(np.abs(actual - expected).max())
    if not max_difference <= TOLERANCE:
        raise click.ClickException(f"the scores are up to {max_difference:.3f} from those of stock float32 code")
    print_report(
        {
            "device": torch.cuda.get_device_name() if device == "cuda" else device,
            "replies": reply_count,
            "replies_per_s": rate,
            "cached_per_s": cached_rate,
            "cached_shallow_per_s": shallow_rate,
            "vs_cached": rate / cached_rate,
            "vs_cached_shallow": rate / shallow_rate,
        }
    )
