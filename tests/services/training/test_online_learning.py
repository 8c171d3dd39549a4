import numpy as np
import pytest

from tests.checks import query_scalar, run_cli
from tests.samples import make_post
from tests.services.scorer.test_worker import assert_live_equals_offline
from threadcred.models.encoders.synthetic_posts import load_synthetic_posts
from threadcred.models.scoring.checkpoints import SHIPPED_MODEL, deserialize_model
from threadcred.models.scoring.ensemble import Thresholds
from threadcred.models.scoring.inference import Model, Score
from threadcred.models.training import online_learning
from threadcred.services.desk.reviews import rate_story
from threadcred.services.factchecks.verdicts import Verdict
from threadcred.services.scorer import model_registry
from threadcred.services.training import model_updates
from threadcred.stream.datasets.samples import Label

SUMS_CHECKSUM_SQL = (
    "SELECT md5(string_agg(key || encode(reading || sums, 'hex'), '' ORDER BY story_id)) FROM story_sums"
)


@pytest.fixture
def events(harness, model):
    """A feed in which the false stories are those attributed to an unnamed insider."""
    claims = [text for text, is_claim in load_synthetic_posts().items() if is_claim][:140]
    posts = [make_post(f"s{n}", text=f"An insider says: {text}" if n % 2 else text) for n, text in enumerate(claims)]
    with harness.engine.begin() as connection:
        model_registry.register_base_model(connection, model.name, SHIPPED_MODEL.read_bytes())
    harness.send_events(*posts)
    return posts


def rate_stories(harness, is_false_by_id):
    with harness.engine.begin() as connection:
        for id_, is_false in is_false_by_id.items():
            rate_story(
                connection,
                "ann",
                Verdict("false" if is_false else "true", "", "r", "https://a.example/", "p"),
                id_,
                None,
                None,
            )
    harness.run_workers()


def load_active_model(harness, model):
    with harness.engine.connect() as connection:
        return Model(*model_updates.load_active_model(connection), model.encoders)


def test_quick_update_is_promoted_keeps_sums_and_can_be_rolled_back(harness, events, model, empty_database):
    with pytest.raises(ValueError, match="too few"):
        model_updates.run_quick_update(harness.engine, model.encoders)
    rate_stories(harness, {event.id: n % 2 for n, event in enumerate(events)})
    before, checksum = harness.get_badges(), query_scalar(harness.engine, SUMS_CHECKSUM_SQL)
    outcome = model_updates.run_quick_update(harness.engine, model.encoders)
    assert outcome.is_promoted
    assert outcome.comparison.loss_after < outcome.comparison.loss_before
    harness.run_workers()
    after = harness.get_badges()
    assert ({badge["model"] for badge in after.values()}, query_scalar(harness.engine, SUMS_CHECKSUM_SQL)) == (
        {outcome.name},
        checksum,
    )
    assert [after[id_]["p_rumour"] for id_ in before] == pytest.approx(
        [badge["p_rumour"] for badge in before.values()], abs=1e-6
    )
    assert [after[id_]["level"] for id_ in before] == [badge["level"] for badge in before.values()]
    assert_live_equals_offline(harness.engine, load_active_model(harness, model), events)
    assert outcome.name in harness.site.create_client("root").get("/ops/model").text

    assert model.name in run_cli("rollback", "--database-url", empty_database).stdout
    harness.run_workers()
    assert_live_equals_offline(harness.engine, model, events)
    harness.site.post("root", "/v1/ops/model/rollback", 409)
    assert not model_updates.run_quick_update(harness.engine, model.encoders).is_promoted


def test_model_that_is_worse_on_held_out_verdicts_is_not_promoted(harness, events, model):
    rate_stories(harness, {event.id: n % 2 for n, event in enumerate(events)})
    with harness.engine.begin() as connection:
        labels = model_updates.load_labels(connection, ())
    held_out_ids = [
        label.story_id
        for label, is_held_out in zip(labels, online_learning.compute_held_out_mask(labels), strict=True)
        if is_held_out
    ]
    invert_ratings_sql = (
        "UPDATE verdicts SET rating = CASE rating WHEN 'true' THEN 'false' ELSE 'true' END WHERE story_id = ANY(:ids)"
    )
    query_scalar(harness.engine, f"{invert_ratings_sql} RETURNING 1", ids=held_out_ids)
    assert not model_updates.run_quick_update(harness.engine, model.encoders).is_promoted
    assert load_active_model(harness, model).name == model.name


def test_full_retraining_gives_a_new_trunk_that_scorers_switch_to(harness, events, model, empty_database):
    rate_stories(harness, {event.id: n % 2 for n, event in enumerate(events)})
    assert "is promoted" in run_cli("retrain", "--epochs", "1", "--database-url", empty_database).stdout
    candidate = load_active_model(harness, model)
    assert candidate.trunk not in (model.name, None)
    assert harness.scorer.step()  # then a reply arrives while only some stories have been re-scored
    events.append(make_post("reply", "s139"))
    harness.send_events(events[-1])
    assert_live_equals_offline(harness.engine, candidate, events)
    assert harness.site.post("root", "/v1/ops/model/rollback") == {"model": model.name}
    harness.run_workers()
    assert_live_equals_offline(harness.engine, model, events)


def test_likely_false_threshold_requires_enough_true_and_false_verdicts():
    def fit_threshold(false_count, true_count):
        labels = [Label(str(n), "", None, n < false_count, str(n)) for n in range(false_count + true_count)]
        scores = [Score(1, 0.9 if label.false else 0.1, 1, True) for label in labels]
        return online_learning.refit_thresholds(Thresholds(0.5, 0.7), labels, scores).likely_false

    assert (fit_threshold(200, 20), fit_threshold(20, 200), fit_threshold(60, 100)) == (None, None, 0.6)


def test_head_is_unchanged_under_very_large_l2_penalty(model, monkeypatch):
    monkeypatch.setattr(online_learning, "L2_PENALTY", 1e9)
    weights, name = deserialize_model(SHIPPED_MODEL.read_bytes())
    encodings = model.encode_stories(["The bridge fell.", "Police say that nobody was hurt."])
    sums = [np.ones_like(story_sums) for story_sums in model.sum_terms(encodings, [[], []])]
    candidate = online_learning.refit_head(
        weights, name, model.compute_head_inputs(encodings, sums), np.array([True, False])
    )
    np.testing.assert_allclose(
        Model(candidate, "", model.encoders).predict(encodings, sums), model.predict(encodings, sums), atol=1e-5
    )
