import pytest

from threadcred.models.errors import ModelInputError
from threadcred.services.desk import worker
from threadcred.services.training import model_updates


@pytest.fixture
def desk_worker(harness, monkeypatch):
    monkeypatch.setattr(worker, "MIN_NEW_DECISIONS", 0)
    return worker.DeskWorker(harness.engine)


def make_update_raise(monkeypatch, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(model_updates, "run_quick_update", raise_error)


def test_too_few_verdicts_is_not_logged(desk_worker, model, engine, caplog):
    with pytest.raises(model_updates.TooFewVerdictsError):
        model_updates.run_quick_update(engine, model.encoders)
    desk_worker.step()
    assert "Cannot update the model" not in caplog.text


def test_an_unreadable_model_is_logged_and_does_not_stop_the_worker(desk_worker, monkeypatch, caplog):
    make_update_raise(monkeypatch, ModelInputError("not a ThreadCred model file"))
    desk_worker.step()
    assert "Cannot update the model: not a ThreadCred model file" in caplog.text


def test_a_bug_in_the_update_propagates(desk_worker, monkeypatch):
    make_update_raise(monkeypatch, ValueError("shapes do not match"))
    with pytest.raises(ValueError, match="shapes do not match"):
        desk_worker.step()
