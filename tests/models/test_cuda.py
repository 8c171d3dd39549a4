"""These tests need no server, download or install: `python -m pytest --noconftest tests/models/test_cuda.py`."""

import numpy as np
import pytest
import torch

from benchmarks import synthetic
from benchmarks.gpu import MemoryScorer
from threadcred.models.encoders.encoder import choose_device
from threadcred.models.gcal.inputs import build_views, collect_texts
from threadcred.models.gcal.network import GCAL
from threadcred.models.training import trainer
from threadcred.models.training.logistic_regression import Targets

ARRIVALS = synthetic.generate_arrivals(300)
# The tests also run on the CPU, so that they are exercised on machines without a GPU.
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return synthetic.create_weights(tmp_path_factory.mktemp("encoders"))


@pytest.fixture(scope="module")
def expected(weights):
    return MemoryScorer(synthetic.build_model(weights, torch.device("cpu"), "float32")).score_batch(ARRIVALS)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 0.02)])
def test_incremental_scores_equal_one_float32_pass_on_the_cpu(weights, expected, device, precision, tolerance):
    scorer, actual = MemoryScorer(synthetic.build_model(weights, choose_device(device), precision)), {}
    for start in range(0, len(ARRIVALS), 70):
        batch = ARRIVALS[start : start + 70]
        actual.update(zip(sorted({arrival.story_id for arrival in batch}), scorer.score_batch(batch), strict=True))
    assert np.ptp(expected[:, 0]) > 0.1
    np.testing.assert_allclose([actual[id_] for id_ in sorted(actual)], expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_training_learns_on_the_device(weights, device):
    config, rng = weights.gcal.config, np.random.default_rng(0)
    ids = sorted({arrival.story_id for arrival in ARRIVALS})
    threads = [build_views([arrival.node for arrival in ARRIVALS if arrival.story_id == id_], config) for id_ in ids]
    texts = collect_texts(view for views in threads for view in views)
    vectors = {text: rng.normal(size=config.text_size).astype(np.float32) for text in texts}
    truth = np.arange(len(ids)) % 2
    examples = [
        trainer.Example([torch.full((3, config.text_size), label - 0.5)], views)
        for label, views in zip(truth, threads, strict=True)
    ]
    targets = Targets(np.column_stack([truth, truth]).astype(float), np.ones((len(ids), 2)))
    gcal = trainer.fit_gcal(GCAL(config).to(choose_device(device)), examples, targets, vectors, 12, 0, lambda _: None)
    logits = trainer.predict_logits(gcal, examples, vectors)[:, 0]
    assert logits[truth == 1].min() > logits[truth == 0].max()
