"""Load pretrained models: from the Hugging Face hub on first use, and from its local cache afterwards."""

from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import try_to_load_from_cache
from tokenizers import Tokenizer

_REQUIRED_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


def get_pretrained_arguments(name: str, revision: str | None) -> dict[str, Any]:
    """Return keyword arguments for `from_pretrained`.

    They set `local_files_only` if `revision` is cached. By default transformers requests optional files from the hub,
    which fails offline.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    is_pinned = bool(revision) and not Path(name).is_dir()
    is_cached = is_pinned and all(
        isinstance(try_to_load_from_cache(name, filename, revision=revision), str) for filename in _REQUIRED_FILES
    )
    return {"pretrained_model_name_or_path": name, "revision": revision, "local_files_only": is_cached}


def load_tokenizer(pretrained_arguments: dict[str, Any], max_tokens: int) -> Tokenizer:
    """Load the backend tokenizer, which truncates to `max_tokens` and does not pad.

    The transformers wrapper reconfigures those settings on each call, which is not thread-safe.
    """
    tokenizer: Tokenizer = transformers.AutoTokenizer.from_pretrained(**pretrained_arguments).backend_tokenizer
    tokenizer.enable_truncation(max_tokens)
    tokenizer.no_padding()
    return tokenizer
