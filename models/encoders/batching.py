"""Split work into batches that fit the device, and reduce the batch size after an out-of-memory error."""

import logging
from collections.abc import Callable, Iterator, Sequence

import torch

log = logging.getLogger(__name__)

# Batches are padded to a multiple of this, because a kernel is compiled and cached for each size.
SIZE_MULTIPLE = 32


class AdaptiveBatcher:
    def __init__(self, limit: int) -> None:
        self.limit = limit

    def map[T, R](
        self, function: Callable[[Sequence[T]], R], items: Sequence[T], cost: Callable[[T], int] = lambda _: 1
    ) -> Iterator[R]:
        """Yield `function(batch)` for each slice of `items` whose total `cost` is at most `limit`.

        A batch that runs out of memory lowers `limit` to half its cost and is retried, so `function` must be
        idempotent. The error propagates if the batch has one item.
        """
        start = 0
        while start < len(items):
            end, batch_cost = start + 1, cost(items[start])
            while end < len(items) and batch_cost + (item_cost := cost(items[end])) <= self.limit:
                end, batch_cost = end + 1, batch_cost + item_cost
            try:
                result = function(items[start:end])
            except torch.OutOfMemoryError:
                if end == start + 1:
                    raise
                self.limit = batch_cost // 2
                log.warning("The device ran out of memory; retrying with a smaller batch size")
                continue
            yield result
            start = end
