import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from benchmarks.baselines.scorers import StockEncoder
from benchmarks.synthetic import save_encoder
from threadcred.models.encoders.batching import AdaptiveBatcher
from threadcred.models.encoders.config import DEFAULT_ENCODER, EncoderConfig
from threadcred.models.encoders.encoder import Encoder
from threadcred.models.encoders.preprocessing import FULL_ENCODER_PREFIX
from threadcred.models.encoders.synthetic_posts import load_synthetic_posts
from threadcred.models.encoders.token_table import DistilledEncoder
from threadcred.models.gcal import config
from threadcred.models.scoring.inference import Model
from threadcred.services.runtime.processes import find_free_port

CPU = torch.device("cpu")
TEXTS = [*list(load_synthetic_posts())[5::9], "", "😀", "word " * 500]
SMALL_DIMENSIONS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


@pytest.mark.parametrize("encoder_name", ["main", "style", "reply"])
def test_text_vector_is_independent_of_its_batch(model, encoder_name):
    encoder = getattr(model.encoders, encoder_name)
    batched = encoder.embed_texts(TEXTS)
    for text in TEXTS[::4]:
        np.testing.assert_allclose(encoder.embed_texts([text])[text], batched[text], atol=1e-5)


@pytest.mark.parametrize(
    "config_class", [transformers.BertConfig, transformers.RobertaConfig, transformers.ElectraConfig]
)
@pytest.mark.parametrize("layers", [0, None])
def test_packed_token_vectors_equal_transformers_output(tmp_path, config_class, layers):
    encoder_config = EncoderConfig(save_encoder(config_class(**SMALL_DIMENSIONS), tmp_path), layers=layers)
    texts = [text for text in TEXTS if text]
    expected, actual = (
        StockEncoder(encoder_config, CPU).embed_tokens(texts),
        Encoder(encoder_config, CPU, "float32").embed_tokens(texts),
    )
    torch.testing.assert_close(actual, expected)


def test_reduced_precision_stays_close_to_float32(model):
    float32_model = Model.load(device="cpu", precision="float32")
    # These texts are disjoint from the quantization calibration sample.
    texts = list(load_synthetic_posts())[5::12]
    actual, expected = (
        np.array([encoding.logits for encoding in variant.encode_stories(texts)]) for variant in (model, float32_model)
    )
    assert np.abs(actual - expected)[:, 0].max() < 0.08  # at most 0.02 in a probability


def test_invalid_layer_counts_are_rejected():
    with pytest.raises(ValueError, match="has only 6 layers, not 7"):
        Encoder(replace(DEFAULT_ENCODER, layers=7), CPU, "auto")
    with pytest.raises(ValueError, match="whole number or `all`, not `-1`"):
        config.build_config(False, (), None, None, "-1")


def test_batches_shrink_when_the_device_runs_out_of_memory():
    def process_batch(batch):
        if sum(batch) > 10:
            raise torch.OutOfMemoryError
        return batch

    batcher, costs = AdaptiveBatcher(100), [3, 1, 4, 1, 5, 9, 2, 6] * 5
    assert [cost for batch in batcher.map(process_batch, costs, int) for cost in batch] == costs
    assert 5 <= batcher.limit < 22
    with pytest.raises(torch.OutOfMemoryError):
        list(batcher.map(process_batch, [1, 11], int))


def test_cached_model_loads_without_the_hub(model):
    script = "from threadcred.models.scoring.inference import Model; Model.load(device='cpu')"
    unreachable_hub = {"HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}"}
    result = subprocess.run(
        [sys.executable, "-P", "-c", script], env=os.environ | unreachable_hub, capture_output=True, text=True
    )
    assert (result.returncode, "127.0.0.1" in result.stderr) == (0, False), result.stderr


def test_distilled_vector_is_independent_of_encoding_order(model):
    main, texts = model.encoders.main, ["The bridge has collapsed", "The bridge fell down", "I love pancakes", ""]
    batched = DistilledEncoder(main).embed_texts([*texts, FULL_ENCODER_PREFIX + texts[0]])
    incremental_encoder = DistilledEncoder(main)
    for text in reversed(texts):
        np.testing.assert_allclose(incremental_encoder.embed_texts([text])[text], batched[text], atol=1e-5)
    np.testing.assert_allclose(
        batched[FULL_ENCODER_PREFIX + texts[0]], main.embed_texts(texts[:1])[texts[0]], atol=1e-5
    )
    assert batched[texts[0]] @ batched[texts[1]] > 2 * batched[texts[0]] @ batched[texts[2]]
