"""`threadcred desk`: match stories with verdicts, refresh the queue, compute previews, and run online learning."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from typing import NoReturn

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from threadcred.models.aa_hgnn.queue_ranking import QueueRanker
from threadcred.models.encoders.language import is_english
from threadcred.models.errors import ModelInputError
from threadcred.models.matching import similarity
from threadcred.models.matching.stance import EntailmentModel
from threadcred.models.scoring.story_encoding import Encoders
from threadcred.services.badges.match_queue import CHANNEL
from threadcred.services.desk import ranking
from threadcred.services.factchecks import verdicts
from threadcred.services.matcher import story_index
from threadcred.services.matcher.matching import Matcher
from threadcred.services.runtime import heartbeats
from threadcred.services.runtime.leader_election import LeaderLease
from threadcred.services.training import model_updates
from threadcred.stream.database import Listener, is_transient, run_transaction
from threadcred.stream.errors import InputError

log = logging.getLogger(__name__)

MIN_STEP_SECONDS = 0.7  # a search costs about the same for one story as for fifty
QUEUE_REFRESH_SECONDS = 5.0  # between rebuilds, if a story or a verdict has changed
IDLE_QUEUE_REFRESH_SECONDS = 60.0  # between rebuilds, if only reply rates may have changed
LEARNING_INTERVAL_SECONDS = 300.0  # each new model causes every badge to be recomputed
MIN_NEW_DECISIONS = 5


class DeskWorker:
    """Any number of workers can run. The leader does the work, and the others stand by until its lease expires."""

    def __init__(self, engine: Engine, *, learning_enabled: bool = True, train_on: Sequence[str] = ()) -> None:
        self._engine, self._learning_enabled, self._train_on = engine, learning_enabled, train_on
        self._encoder, self._entailment_model, self._ranker = (
            similarity.load_encoder(),
            EntailmentModel(),
            QueueRanker(learning_enabled=learning_enabled),
        )
        self._heartbeat = heartbeats.Heartbeat(engine, "desk")
        self._matcher: Matcher | None = None
        self._ranked_at, self._has_changed = -IDLE_QUEUE_REFRESH_SECONDS, False
        self._trained_at, self._trained_history_id = -LEARNING_INTERVAL_SECONDS, 0

    def run(self) -> NoReturn:
        while True:
            try:
                with closing(LeaderLease(self._engine, "desk")) as lease:
                    self._run_as_leader(lease)
            except DBAPIError as error:
                if not is_transient(error):
                    raise
                time.sleep(1)

    def step(self) -> bool:
        """Process one bounded batch of each kind of work. Returns False if there was none."""
        self._heartbeat.details = {"device": self._encoder.hardware}
        self._heartbeat.send_if_due()
        matcher = self._matcher = self._matcher or Matcher(
            self._engine, self._encoder, self._entailment_model, self._heartbeat.send_if_due
        )
        changed = [matcher.propagate_verdicts(), matcher.index_stories(), story_index.scan_page(self._engine)]
        has_computed_preview = matcher.compute_preview()
        self._has_changed |= any(changed)
        if time.monotonic() > self._ranked_at + (
            QUEUE_REFRESH_SECONDS if self._has_changed else IDLE_QUEUE_REFRESH_SECONDS
        ):
            self.refresh_queue()
        if (
            self._learning_enabled
            and not any(changed)
            and time.monotonic() > self._trained_at + LEARNING_INTERVAL_SECONDS
        ):
            self._update_model()
        return has_computed_preview or any(changed)

    def refresh_queue(self) -> None:
        ranking.rebuild_queue(self._engine, self._ranker, self._train_on)
        self._ranked_at, self._has_changed = time.monotonic(), False

    def _run_as_leader(self, lease: LeaderLease) -> None:
        self._matcher = None  # its caches are stale if another worker was the leader meanwhile
        while not lease.acquire():
            self._heartbeat.details = {"state": "standing by"}
            self._heartbeat.send_if_due()
            time.sleep(heartbeats.HEARTBEAT_SECONDS)
        log.info("Matching stories with verdicts")
        with closing(Listener(self._engine, CHANNEL)) as listener:
            while lease.renew():
                started_at = time.monotonic()
                listener.wait(0 if self.step() else heartbeats.HEARTBEAT_SECONDS)
                time.sleep(max(0.0, started_at + MIN_STEP_SECONDS - time.monotonic()))

    def _update_model(self) -> None:
        last_history_id = run_transaction(self._engine, verdicts.get_last_history_id)
        if last_history_id < self._trained_history_id + MIN_NEW_DECISIONS:
            return
        self._trained_history_id = last_history_id
        # No text is encoded, so the encoder only determines the device.
        encoders = Encoders(self._encoder, None, self._encoder, is_english)
        try:
            log.info("%s", model_updates.run_quick_update(self._engine, encoders, self._train_on))
        except model_updates.TooFewVerdictsError:
            return  # the normal state of a new desk
        except (InputError, ModelInputError) as error:  # such as an unreadable model, which must not stop matching
            log.error("Cannot update the model: %s", error)
        else:
            self._trained_at = time.monotonic()
