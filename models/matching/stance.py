"""Whether a text asserts, denies or questions a claim, by lexical patterns and an entailment model."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
import transformers
from torch import Tensor

from threadcred.models.encoders import hub, packing, quantization
from threadcred.models.encoders.batching import AdaptiveBatcher
from threadcred.models.encoders.encoder import BATCH_TOKENS
from threadcred.models.encoders.preprocessing import split_sentences
from threadcred.models.encoders.synthetic_posts import load_synthetic_posts
from threadcred.models.matching.similarity import extract_stems, normalize_text

MODEL, REVISION = "cross-encoder/nli-MiniLM2-L6-H768", "b95119ce93d3e065de6214e38cd4a97b0f2f2c6d"
MAX_TOKENS = 128
CACHE_SIZE = 20_000  # pairs: a story is matched again whenever a similar verdict is added

_DEBUNKING = re.compile(
    r"\b(?:hoax\w*|fake\w*|false(?:ly|hood)?|untrue|debunk\w*|myths?|[dm]isinformation|fact.?check\w*|den(?:y|ies|ied|ial)"
    r"|refut\w+|dismiss\w+|retract\w+|correction|incorrect\w*|wrong(?:ly)?|baseless|unfounded|bogus|fabricat\w+|made.up"
    r"|lies?|lying|nonsense|rubbish|bullshit|misleading|satir\w+|doctored|photoshopped"
    r"|contrary to|despite (?:\w+ )?(?:rumo|claim|report)\w+"
    r"|no (?:evidence|proof|truth|sign)|(?:not|\w+n['\u2019]t) (?:true|real|believe|fall for|happen)|never happened"
    r"|it (?:did|does|has|is|was)(?: not|n['\u2019]t)(?=\W*$|[.!])|just kidding|nope"
    r"|stop (?:sharing|spreading|saying)|doubt\w*|s[ck]eptical|(?:just|only) a rumou?r)\b|^no[,.!:]",
    re.IGNORECASE,
)
_NEGATION = re.compile(r"\b(?:not|no|never|nobody|none|nothing|nope|cannot)\b|n['\u2019]t\b", re.IGNORECASE)
_QUESTION = re.compile(
    r"\?[^\w?]*$|^\W*(?:is|are|was|were|has|have|did|does) (?:it|there|the|this|that|anyone)\b", re.IGNORECASE
)
_CHECKING = re.compile(
    r"\b(?:is (?:it|this|that) (?:really |even )?(?:true|real|right|legit|confirmed)"
    r"|any(?:one|body) (?:know|confirm|verify|heard)"
    r"|(?:can|could) (?:\w+ ){1,2}(?:confirm|verify)|wonder(?:ing)? (?:if|whether)|not sure (?:if|whether)"
    r"|(?:true|real|really|source|confirmed|right|legit|proof)\?)",
    re.IGNORECASE,
)
# Mentions, wishes and hypotheticals, all of which the entailment model classifies as assertions.
_DISTANCE = re.compile(
    r"\b(?:why (?:\w+ ){1,3}(?:believe|think|say)|conspirac\w+"
    r"|(?:the|a|viral) (?:claim|idea|theory|belief)s? that|posts? claim\w*"
    r"|should|ought to|wish|hope[sd]?|imagine|what if|as if|yeah right)\b|^\W*if\b",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d+")


class Entailment(NamedTuple):
    entails: float
    contradicts: float


def is_denial(text: str, claim: str) -> bool:
    """Whether `text` has more debunking terms than `claim`, which may itself call something a hoax."""
    return len(_DEBUNKING.findall(text)) > len(_DEBUNKING.findall(claim))


def is_question(text: str, claim: str) -> bool:
    """Whether `text` asks for verification, or its sentence most similar to `claim` is a question."""
    return bool(_QUESTION.search(_find_nearest_sentence(text, claim)) or _CHECKING.search(text))


def is_distanced(text: str, claim: str) -> bool:
    return bool(_DISTANCE.search(_find_nearest_sentence(text, claim))) and not _DISTANCE.search(claim)


def has_different_polarity(text: str, claim: str) -> bool:
    """Whether only one is negated, or `claim` is a debunk. One word can then invert a highly similar text."""
    return bool(_NEGATION.search(text)) != bool(_NEGATION.search(claim)) or bool(_DEBUNKING.search(claim))


def is_missing_number(text: str, claim: str) -> bool:
    """Whether `text` omits a number in `claim`, which may be the claim's only false detail."""
    return not set(_NUMBER.findall(normalize_text(claim))) <= set(_NUMBER.findall(normalize_text(text)))


def _find_nearest_sentence(text: str, claim: str) -> str:
    return max(
        split_sentences(normalize_text(text), 20),
        key=lambda sentence: len(extract_stems(sentence) & extract_stems(claim)),
    )


class EntailmentModel:
    """A cross-encoder trained on SNLI and MultiNLI, with the same packing and quantization as the text encoders."""

    def __init__(self) -> None:
        source = hub.get_pretrained_arguments(MODEL, REVISION)
        self._tokenizer = hub.load_tokenizer(source, MAX_TOKENS)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(**source, use_safetensors=True)
        self._model = model.eval().requires_grad_(False)
        packing.enable_packing(model.roberta)
        if quantization.is_available():
            posts = list(load_synthetic_posts())[::24]
            quantization.quantize_model(
                model.roberta, lambda: self._run_batch(self._tokenize(list(zip(posts, posts[::-1], strict=True))))
            )
        packing.copy_mapped_weights(model)
        self._cache: dict[tuple[str, str], Entailment] = {}

    def predict_entailment(self, pairs: Sequence[tuple[str, str]]) -> list[Entailment]:
        """Return the entailment and contradiction probabilities for each (text, claim) in `pairs`."""
        if len(self._cache) > CACHE_SIZE:
            self._cache = {}
        new = self._tokenize([pair for pair in dict.fromkeys(pairs) if pair not in self._cache])
        columns = [self._model.config.label2id[name] for name in ("entailment", "contradiction")]
        parts = AdaptiveBatcher(BATCH_TOKENS["cpu"]).map(self._run_batch, new, lambda item: len(item[1]))
        rows = (Entailment(*row) for part in parts for row in part[:, columns].tolist())
        self._cache.update(zip((pair for pair, _ in new), rows, strict=True))
        return [self._cache[pair] for pair in pairs]

    def _tokenize(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[tuple[str, str], list[int]]]:
        encoded = self._tokenizer.encode_batch_fast(
            [(normalize_text(text), normalize_text(claim)) for text, claim in pairs]
        )
        return sorted(zip(pairs, (item.ids for item in encoded), strict=True), key=lambda item: len(item[1]))

    def _run_batch(self, batch: Sequence[tuple[object, list[int]]]) -> Tensor:
        hidden = packing.encode_packed(self._model.roberta, [ids for _, ids in batch])
        first_token_indices = torch.tensor([0, *accumulate(len(ids) for _, ids in batch[:-1])])
        probabilities: Tensor = self._model.classifier(hidden[first_token_indices, None]).softmax(1)
        return probabilities
