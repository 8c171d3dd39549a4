"""Save a small model and database as a release writes them: `python -m tests.released.make VERSION`."""

import json
import lzma
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tests.checks import get_view_badges
from tests.samples import generate_linked_events, make_thread, write_events
from threadcred.models.gcal.network import GCAL
from threadcred.models.scoring.checkpoints import SHIPPED_MODEL, load_model, save_model
from threadcred.models.scoring.inference import Model
from threadcred.services.accounts import store as accounts
from threadcred.services.desk import worker
from threadcred.services.desk.reviews import rate_story
from threadcred.services.factchecks import verdicts
from threadcred.services.local.stack import run_servers
from threadcred.services.maintenance import backups
from threadcred.services.scorer.worker import Scorer
from threadcred.stream.database import connect
from threadcred.stream.ingest.store import store_events

PASSWORD = "saved by a release"


def save_small_model(path):
    weights, _ = load_model(SHIPPED_MODEL)
    torch.manual_seed(0)
    gcal = GCAL(replace(weights.gcal.config, size=4, attention_size=2, style_encoder=None))
    dense = weights.text.dense_weight[: gcal.config.text_size]
    text = weights.text._replace(
        rarity=np.ones_like(weights.text.rarity),
        sparse_weight=np.zeros_like(weights.text.sparse_weight),
        dense_weight=dense,
    )
    save_model(weights._replace(gcal=gcal, text=text), path)


def populate_desk(engine):
    with engine.begin() as connection:
        accounts.add_account(connection, "ann", "reviewer")
        accounts.set_password(connection, "ann", PASSWORD)
        verdict = verdicts.Verdict("false", "", "It is open.", "https://checks.example/1", "Checks")
        rate_story(connection, "ann", verdict, "r", None, None)
    desk = worker.DeskWorker(engine)
    while desk.step():
        pass


def main(output_directory):
    output_directory.mkdir()
    events = [*generate_linked_events(1, 30), *make_thread("r", 4), *make_thread("copy", 0)]
    write_events(output_directory / "events.jsonl", events)
    with tempfile.TemporaryDirectory() as home, run_servers(Path(home)) as stack:
        save_small_model(file := Path(home, "model"))
        (output_directory / "model.xz").write_bytes(lzma.compress(file.read_bytes()))
        engine = connect(stack.servers.database_url, worker=True)
        store_events(engine, events)
        scorer = Scorer(engine, Model.load(file, "cpu", "float32"))
        while scorer.step():
            pass
        populate_desk(engine)
        (output_directory / "badges.json").write_text(json.dumps(get_view_badges(engine)))
        backups.create_backup(engine, output_directory / "database.dump")


if __name__ == "__main__":
    main(Path(__file__).with_name(sys.argv[1]))
