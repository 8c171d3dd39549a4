import numpy as np
import pytest
import torch

from tests.samples import generate_mixed_events, make_thread
from threadcred.models.encoders.preprocessing import clean_text, split_sentences
from threadcred.models.gcal.coattention import MAX_LOGIT, CoAttention
from threadcred.models.gcal.config import ModelConfig
from threadcred.models.gcal.inputs import build_graph, build_views, collect_texts
from threadcred.models.gcal.network import GCAL
from threadcred.models.scoring.checkpoints import SHIPPED_MODEL, load_model, save_model
from threadcred.stream.graph.memory import build_stories

CONFIG = ModelConfig(text_size=12, size=8, attention_size=5)


def build_random_inputs(events):
    views = [build_views(story.nodes, CONFIG) for story in build_stories(events)]
    rng = np.random.default_rng(0)
    texts = collect_texts(node for nodes in views for node in nodes)
    vectors = {text: rng.normal(size=12).astype(np.float32) for text in texts}
    tokens = [[torch.randn(2 + n, 12) for n in range(1 + story % 3)] for story in range(len(views))]
    return tokens, views, vectors


def run_forward(gcal, tokens, views, vectors, device="cpu"):
    graph = build_graph([node for nodes in views for node in nodes], vectors).to(device)
    story = torch.repeat_interleave(torch.tensor([len(nodes) for nodes in views], device=device))
    return gcal([[sentence.to(device) for sentence in story_tokens] for story_tokens in tokens], graph, story)


@pytest.fixture
def gcal():
    torch.manual_seed(0)
    gcal = GCAL(CONFIG).eval()
    for weight in gcal.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    return gcal


def test_summed_terms_equal_the_co_attention_equations():
    torch.manual_seed(0)
    layer = CoAttention(8, 5).double()
    s, c = torch.randn(8, 3).double(), torch.randn(16, 7).double()  # columns, as in the paper
    w_i, w_s, w_c, w_hs, w_hc = (part.weight for part in (layer.w_i, layer.w_s, layer.w_c, layer.w_hs, layer.w_hc))
    f = torch.tanh(c.T @ w_i @ s)
    h_s, h_c = torch.tanh(w_s @ s + (w_c @ c) @ f / 7), torch.tanh(w_c @ c + (w_s @ s) @ f.T)
    a_s, a_c = (w_hs @ h_s).softmax(1), (MAX_LOGIT * torch.tanh(w_hc @ h_c / MAX_LOGIT)).softmax(1)
    sums = layer.sum_terms(s.T[None], c.T, torch.zeros(7, dtype=torch.long))
    torch.testing.assert_close(layer(s.T[None], torch.tensor([3]), sums), torch.cat([a_s @ s.T, a_c @ c.T], 1))


def test_story_logits_are_independent_of_the_batch(gcal):
    tokens, views, vectors = build_random_inputs(generate_mixed_events(0, 200))
    individual_logits = [
        run_forward(gcal, [story_tokens], [nodes], vectors) for story_tokens, nodes in zip(tokens, views, strict=True)
    ]
    assert len(individual_logits) > 3
    torch.testing.assert_close(torch.cat(individual_logits), run_forward(gcal, tokens, views, vectors))


def test_every_parameter_receives_a_gradient(gcal):
    run_forward(gcal, *build_random_inputs(generate_mixed_events(0, 200))).sum().backward()
    unused_parameters = [name for name, weight in gcal.named_parameters() if weight.numel() and not weight.grad.any()]
    # A comment has one author, so that Bi-LSTM takes a single step and never uses its recurrent weights.
    assert unused_parameters == [f"comments.over_users.lstm.weight_hh_l0{direction}" for direction in ("", "_reverse")]


def test_the_serving_steps_equal_the_training_forward_pass(model):
    [story] = build_stories(make_thread("r", 30))
    views = build_views(story.nodes, model.config)
    [served], vectors = (
        model.score_stories([(story.root.text, views)]),
        model.encoders.reply.embed_texts(collect_texts(views)),
    )
    weights, texts = load_model(SHIPPED_MODEL)[0], model.encoders.encode_stories([story.root.text], 50)
    member_logits = [
        run_forward(weights.gcal, texts.tokens, [views], vectors).detach().numpy(),
        weights.text.compute_logits(texts.features)[:, :2],
        weights.thread.compute_logits(weights.thread.compute_terms(views).sum(0, keepdims=True)),
    ]
    assert served.score[:2] == pytest.approx(
        weights.stack.compute_probabilities(np.dstack(member_logits)).cumprod(), abs=1e-5
    )


def test_text_is_split_into_sentences_without_names_or_links():
    assert split_sentences("The U.S. Navy denies it. Mr. Li agrees!\nMore soon", 2) == [
        "The U.S. Navy denies it.",
        "Mr. Li agrees!",
    ]
    assert clean_text("@ann @bob  see @cy https://t.co/abc") == "see @ link"


def test_model_file_round_trips_and_rejects_truncation(tmp_path):
    save_model(load_model(SHIPPED_MODEL)[0], tmp_path / "m")
    assert (tmp_path / "m").read_bytes() == SHIPPED_MODEL.read_bytes()
    (tmp_path / "m").write_bytes((tmp_path / "m").read_bytes()[:-9])
    with pytest.raises(ValueError, match="not a ThreadCred model"):
        load_model(tmp_path / "m")
    assert SHIPPED_MODEL.stat().st_size < 15e6
