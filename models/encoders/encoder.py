"""The frozen text encoder (eq. 1): any Hugging Face encoder, replacing the paper's UniLM."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor

from threadcred.models.arrays import Floats
from threadcred.models.encoders import hub, packing, quantization
from threadcred.models.encoders.batching import AdaptiveBatcher
from threadcred.models.encoders.config import EncoderConfig
from threadcred.models.encoders.synthetic_posts import load_synthetic_posts
from threadcred.models.errors import ModelInputError

BATCH_TOKENS = {"cpu": 640, "cuda": 65536}  # sized so that activations fit the CPU cache
TOKENIZE_BATCH_SIZE = 4096
MEAN_CACHE_SIZE = 2048

Precision = Literal["auto", "float32"]
Progress = Callable[[int], object]


def choose_device(name: str = "auto") -> torch.device:
    """Return the torch device called `name`. Raises ModelInputError for "cuda" if there is no GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda":
        if not torch.cuda.is_available():
            raise ModelInputError("CUDA was asked for, but torch finds no GPU")
        # cuDNN runs LSTMs in TF32 by default, which is too imprecise to match scores computed on a CPU.
        torch.backends.cudnn.allow_tf32 = False
        # cuDNN attention builds an execution plan for each new shape, which takes far longer than the attention.
        torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device(name)


class _TokenizedText(NamedTuple):
    text: str
    ids: list[int]


class Encoder:
    """A frozen transformer. A text's output is independent of its batch, up to rounding error. Thread-safe."""

    def __init__(self, config: EncoderConfig, device: torch.device, precision: Precision) -> None:
        pretrained_arguments = hub.get_pretrained_arguments(config.name, config.revision)
        try:
            model_config = transformers.AutoConfig.from_pretrained(**pretrained_arguments)
            self._tokenizer = hub.load_tokenizer(pretrained_arguments, config.max_tokens)
        except ValueError as error:  # for example, a directory that contains no model
            raise ModelInputError(f"cannot load the encoder {config.name}: {error}") from error
        if config.layers is not None:
            if config.layers > model_config.num_hidden_layers:  # transformers would add layers of random weights
                raise ModelInputError(
                    f"{config.name} has only {model_config.num_hidden_layers} layers, not {config.layers}"
                )
            model_config.num_hidden_layers = config.layers
        model = transformers.AutoModel.from_pretrained(
            **pretrained_arguments, config=model_config, dtype=torch.float32, use_safetensors=True
        )
        self._model = model.to(device).eval().requires_grad_(False)
        self._batcher = AdaptiveBatcher(BATCH_TOKENS[device.type] * (2 if config.layers == 0 else 1))
        # Most posts are one sentence, so `embed_texts` is often called with a text that `embed_tokens` just encoded.
        # Not cachetools, which the GPU image lacks. The dict is replaced when full, so threads need no lock.
        self._mean_cache: dict[str, Floats] = {}
        self.device = device
        self.size: int = model.config.hidden_size
        directory = Path(config.name)
        self.config = (
            replace(config, name=str(directory.absolute()))
            if directory.is_dir()
            else replace(config, revision=model_config._commit_hash)
        )
        self.precision = "float32"
        if model.config.model_type in packing.MODEL_TYPES:
            packing.enable_packing(model)
            if precision == "auto" and config.layers != 0:
                self._reduce_precision()
        packing.copy_mapped_weights(model)

    @property
    def hardware(self) -> str:
        return f"{torch.cuda.get_device_name(self.device) if self.device.type == 'cuda' else 'CPU'}, {self.precision}"

    def embed_sentence_tokens(
        self, stories: Sequence[Sequence[str]], progress: Progress | None = None
    ) -> list[list[Tensor]]:
        """Return the token vectors (tokens, size) of each sentence of each of `stories`."""
        tokens = self.embed_tokens(list(dict.fromkeys(sentence for story in stories for sentence in story)), progress)
        return [[tokens[sentence] for sentence in story] for story in stories]

    def embed_tokens(self, texts: Sequence[str], progress: Progress | None = None) -> dict[str, Tensor]:
        """Return the token vectors (tokens, size) of each of `texts`, which must be distinct."""
        tokens: dict[str, Tensor] = {}
        if len(self._mean_cache) > MEAN_CACHE_SIZE:
            self._mean_cache = {}
        for batch, hidden in self._encode_texts(texts, progress):
            batch_texts, lengths = [item.text for item in batch], _get_lengths(batch)
            tokens.update(zip(batch_texts, hidden.split(lengths), strict=True))
            self._mean_cache.update(zip(batch_texts, compute_segment_means(hidden, lengths), strict=True))
        return tokens

    def embed_texts(self, texts: Sequence[str], progress: Progress | None = None) -> dict[str, Floats]:
        """Return the mean token vector (size) of each of `texts`, which must be distinct."""
        vectors = {text: row for text in texts if (row := self._mean_cache.get(text)) is not None}
        for batch, hidden in self._encode_texts([text for text in texts if text not in vectors], progress):
            vectors.update(
                zip((item.text for item in batch), compute_segment_means(hidden, _get_lengths(batch)), strict=True)
            )
        return vectors

    def get_vocabulary(self) -> list[str]:
        return [self._tokenizer.id_to_token(id_) or "" for id_ in range(self._tokenizer.get_vocab_size())]

    def get_token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each of `texts`, without the special start and end tokens."""
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def embed_token_ids(self, ids: Sequence[int]) -> Floats:
        """Encode each of `ids` as a one-token text, and return the mean token vectors (ids, size)."""
        special_ids = self._tokenizer.encode("").ids
        texts = [_TokenizedText("", [*special_ids[:1], id_, *special_ids[1:]]) for id_ in ids]
        outputs = self._batcher.map(self._run_batch, texts, lambda item: len(item.ids))
        return np.vstack([compute_segment_means(hidden, _get_lengths(batch)) for batch, hidden in outputs])

    def _reduce_precision(self) -> None:
        if self.device.type == "cuda":
            self._model.half()
            self.precision = "float16"
        elif quantization.is_available():
            quantization.quantize_model(
                self._model, lambda: self._run_batch(self._tokenize_texts(list(load_synthetic_posts())[::12]))
            )
            self.precision = "int8"

    def _encode_texts(
        self, texts: Sequence[str], progress: Progress | None
    ) -> Iterator[tuple[Sequence[_TokenizedText], Tensor]]:
        for start in range(0, len(texts), TOKENIZE_BATCH_SIZE):
            tokenized = self._tokenize_texts(texts[start : start + TOKENIZE_BATCH_SIZE])
            for batch, hidden in self._batcher.map(self._run_batch, tokenized, lambda item: len(item.ids)):
                yield batch, hidden
                if progress:
                    progress(len(batch))

    def _tokenize_texts(self, texts: Sequence[str]) -> list[_TokenizedText]:
        ids = (item.ids for item in self._tokenizer.encode_batch_fast(texts))
        return sorted(map(_TokenizedText, texts, ids), key=lambda item: len(item.ids))

    def _run_batch(self, batch: Sequence[_TokenizedText]) -> tuple[Sequence[_TokenizedText], Tensor]:
        return batch, packing.encode_packed(self._model, [item.ids for item in batch]).float()


def compute_segment_means(rows: Tensor, lengths: Sequence[int]) -> Floats:
    """Return the mean of each consecutive segment of `rows`, given the segment `lengths`.

    It makes one round trip to the device, whatever the number of segments.
    """
    counts = torch.tensor(lengths, device=rows.device)
    sums = rows.new_zeros(len(counts), rows.shape[1])
    sums.index_add_(0, torch.repeat_interleave(counts, output_size=len(rows)), rows)
    return (sums / counts[:, None]).cpu().numpy()


def _get_lengths(batch: Sequence[_TokenizedText]) -> list[int]:
    return [len(item.ids) for item in batch]
