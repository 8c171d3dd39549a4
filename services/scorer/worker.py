"""The scorer's loop: lease pending stories, read their changes, apply them, write the badges."""

import logging
import time
from contextlib import closing
from dataclasses import asdict
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import NamedTuple

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from threadcred.models.gcal.inputs import build_views
from threadcred.models.scoring.checkpoints import deserialize_model
from threadcred.models.scoring.inference import Model
from threadcred.services.runtime import heartbeats, logs
from threadcred.services.scorer import incremental_update, leases, model_registry, results, snapshot, text_vectors
from threadcred.services.scorer.worker_threads import WORKER_THREAD_COUNT, divide_torch_threads
from threadcred.stream.database import Listener, disable_synchronous_commit, run_transaction
from threadcred.stream.graph.changes import PENDING_CHANNEL, Change, requeue_stories
from threadcred.stream.graph.comments import Comment, Node

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 4.0
IDLE_POLL_SECONDS = 60.0
PROBE_TEXT = "The bridge is closed."
PROBE_NODE = Node(Comment("probe", text=PROBE_TEXT), [], [])


class _Batch(NamedTuple):
    model: Model
    lease: leases.Lease
    is_isolated: bool = False  # a single story whose earlier batches failed


class Scorer:
    """Scores pending stories. Any number can share a database, and each blocks during a Postgres outage."""

    def __init__(self, engine: Engine, model: Model) -> None:
        self._engine = engine
        self._model, self._base_name = model, model.name
        self._max_stories = leases.MAX_STORIES * model.scale
        self._text_cache = text_vectors.TextVectorCache(engine, model.encoders.reply)
        self._heartbeat = heartbeats.Heartbeat(engine, "scorer", model.name)
        self._is_standby = self._is_stopping = False
        self._model_lock, self._isolation_lock = Lock(), Lock()
        self._update_heartbeat_details()

    def run(self) -> None:
        """Score until interrupted.

        Each worker thread processes whole batches, so one thread's database work overlaps with another's inference.
        """
        log.info("Scoring with %s on %s", self._model.name, self._model.device)
        errors, batch_locks = SimpleQueue[BaseException](), [Lock() for _ in range(WORKER_THREAD_COUNT)]
        # An expired lease sends no notification, so the first thread also polls at the heartbeat interval.
        poll_intervals = [heartbeats.HEARTBEAT_SECONDS, *[IDLE_POLL_SECONDS] * (WORKER_THREAD_COUNT - 1)]
        try:
            with divide_torch_threads():
                for batch_lock, poll_interval in zip(batch_locks, poll_intervals, strict=True):
                    Thread(
                        target=self._run_worker_thread, args=(batch_lock, poll_interval, errors), daemon=True
                    ).start()
                raise errors.get()
        finally:
            self._is_stopping = True
            # Let the current batches finish, so that the next scorer need not wait for their leases to expire.
            for batch_lock in batch_locks:
                batch_lock.acquire(timeout=SHUTDOWN_TIMEOUT_SECONDS)

    def step(self) -> bool:
        """Score one bounded batch. Return False if there was no work."""
        self._heartbeat.send_if_due()
        # Retry one isolated story at a time, so that a story that kills the process does not add a failed attempt to
        # another thread's isolated story.
        has_isolation_lock = self._isolation_lock.acquire(blocking=False)
        try:
            batch = run_transaction(
                self._engine, partial(self._acquire_batch, allow_isolated=has_isolation_lock), index_scans=True
            )
            if batch and batch.is_isolated:
                return self._try_batch(batch)
        finally:
            if has_isolation_lock:
                self._isolation_lock.release()
        return batch is not None and self._try_batch(batch)

    def _run_worker_thread(self, batch_lock: Lock, poll_interval: float, errors: SimpleQueue[BaseException]) -> None:
        try:
            with closing(Listener(self._engine, PENDING_CHANNEL)) as listener:
                while not self._is_stopping:
                    with batch_lock:
                        did_work = self.step()
                    listener.wait(0 if did_work else poll_interval)
        except BaseException as error:
            errors.put(error)

    def _choose_model(self, connection: Connection) -> Model | None:
        """Return the model for the next batch, or None while a newer scorer runs a different base model."""
        # Scorers with different models would overwrite each other's results, so the last one to start decides.
        base_name = heartbeats.get_newest_model_name(connection) or self._base_name
        with self._model_lock:
            if self._is_standby != (base_name != self._base_name):
                self._is_standby = not self._is_standby
                log.info("Standing by: a newer scorer runs %s" if self._is_standby else "Back to %s", base_name)
                self._update_heartbeat_details()
            if self._is_standby:
                return None
            if (active_name := model_registry.get_active_model_name(connection, base_name)) != self._model.name:
                self._model = Model(
                    *deserialize_model(model_registry.get_model_file(connection, active_name)), self._model.encoders
                )
                log.info("Switched to %s", active_name)
                self._update_heartbeat_details()
            return self._model

    def _update_heartbeat_details(self) -> None:
        model = self._model
        self._heartbeat.details = {
            "state": "standing by" if self._is_standby else "working",
            "model": model.name,
            "device": model.encoders.main.hardware,
            "encoders": [encoder.name for encoder in (model.config.encoder, model.config.style_encoder) if encoder],
            "marks": asdict(model.thresholds),
        }

    def _acquire_batch(self, connection: Connection, *, allow_isolated: bool) -> _Batch | None:
        disable_synchronous_commit(connection)  # a lease that a crash rolls back is handled as a lost lease
        if not (model := self._choose_model(connection)):
            return None
        if allow_isolated and (lease := leases.acquire_isolated_lease(connection)).ids:
            return _Batch(model, lease, is_isolated=True)
        lease = leases.acquire_lease(connection, self._max_stories, WORKER_THREAD_COUNT)
        # Badges from another model are recomputed only when idle, so that new replies have priority.
        if not lease.ids and (stale_ids := leases.get_outdated_story_ids(connection, model.name, self._max_stories)):
            requeue_stories(connection, (), [Change(id_, id_) for id_ in stale_ids])
            lease = leases.acquire_lease(connection, self._max_stories, WORKER_THREAD_COUNT)
        return _Batch(model, lease) if lease.ids else None

    def _try_batch(self, batch: _Batch) -> bool:
        model, lease, _ = batch
        try:
            self._score_batch(lease, model)
        except DBAPIError:
            raise
        except Exception as error:
            # If the probe also raises, the error is not caused by a story, and it propagates.
            model.score_stories([(PROBE_TEXT, build_views([PROBE_NODE], model.config))])
            log.exception("A batch of %d stories failed; each will be retried in isolation", len(lease.ids))
            run_transaction(self._engine, partial(leases.record_failure, lease=lease, error=logs.describe_error(error)))
        return True

    def _score_batch(self, lease: leases.Lease, model: Model) -> None:
        renewed_at = time.monotonic()

        def report_progress(_: int) -> None:
            nonlocal renewed_at
            if time.monotonic() > renewed_at + heartbeats.HEARTBEAT_SECONDS:
                self._heartbeat.send_if_due()
                run_transaction(self._engine, partial(leases.renew_lease, lease=lease))
                renewed_at = time.monotonic()

        batch_snapshot = run_transaction(
            self._engine, lambda connection: snapshot.read_snapshot(connection, lease.ids, model), index_scans=True
        )
        new_badges = incremental_update.apply_changes(model, batch_snapshot, self._text_cache, report_progress)
        pending_seconds = run_transaction(
            self._engine,
            lambda connection: results.save_results(connection, lease, batch_snapshot, new_badges, self._text_cache),
            index_scans=True,
        )
        if pending_seconds is not None:
            results.record_metrics(batch_snapshot.updates, new_badges, pending_seconds)
