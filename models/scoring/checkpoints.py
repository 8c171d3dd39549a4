"""Model files: safetensors, with the configuration in their metadata. Nothing is unpickled."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from threadcred.models.arrays import Array
from threadcred.models.errors import ModelInputError
from threadcred.models.gcal.config import ModelConfig
from threadcred.models.gcal.network import GCAL
from threadcred.models.scoring.ensemble import Stack, Thresholds, Weights
from threadcred.models.scoring.text_channel import TextChannel
from threadcred.models.scoring.thread_channel import ThreadChannel

FORMAT_VERSION = 1
SHIPPED_MODEL = Path(__file__).parents[1] / "weights" / "gcal.safetensors"


class _Header(msgspec.Struct):
    format: int
    config: msgspec.Raw
    thresholds: msgspec.Raw
    trunk: str | None = None


def export_state(gcal: GCAL) -> dict[str, Array]:
    return {name: tensor.cpu().numpy() for name, tensor in gcal.state_dict().items()}


def restore_state(gcal: GCAL, arrays: Mapping[str, Array]) -> GCAL:
    gcal.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return gcal.eval()


def serialize_model(weights: Weights) -> bytes:
    # Use one metadata key: safetensors writes several in arbitrary order, and the model name is the file's hash.
    header = {"format": FORMAT_VERSION, "config": weights.gcal.config, "thresholds": weights.thresholds}
    header |= {"trunk": weights.trunk} if weights.trunk else {}
    parts = {name: getattr(weights, name)._asdict() for name in ("text", "thread", "stack")}
    parts["gcal"] = export_state(weights.gcal)
    arrays = {f"{part}/{name}": np.ascontiguousarray(array) for part in parts for name, array in parts[part].items()}
    return save(arrays, {"threadcred": msgspec.json.encode(header).decode()})


def save_model(weights: Weights, path: Path) -> None:
    temporary_path = path.with_name(path.name + ".partial")
    temporary_path.write_bytes(serialize_model(weights))
    temporary_path.replace(path)


def deserialize_model(data: bytes) -> tuple[Weights, str]:
    with tempfile.NamedTemporaryFile() as file:  # safetensors reads metadata only from a file
        Path(file.name).write_bytes(data)
        return load_model(Path(file.name))


def load_model(path: Path) -> tuple[Weights, str]:
    """Return the weights in `path` and the model name, which is derived from the file's hash.

    Raises ModelInputError if `path` is not a model file in the supported format.
    """
    with path.open("rb") as file:
        name = f"gcal-{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
    with _reject_invalid_file(path, SafetensorError, KeyError, msgspec.DecodeError), safe_open(path, "np") as tensors:
        header = msgspec.json.decode((tensors.metadata() or {})["threadcred"], type=_Header)
        if header.format != FORMAT_VERSION:
            raise ModelInputError(f"{path} has model format {header.format}; this release reads {FORMAT_VERSION}")
        config = msgspec.json.decode(header.config, type=ModelConfig)
        thresholds = msgspec.json.decode(header.thresholds, type=Thresholds)
        parts: dict[str, dict[str, Array]] = {}
        for key in tensors.offset_keys():
            part, _, field = key.partition("/")
            parts.setdefault(part, {})[field] = tensors.get_tensor(key)
    # Outside both blocks: an error in torch or PyG does not imply an invalid file.
    gcal = GCAL(config)
    with _reject_invalid_file(path, KeyError, TypeError, RuntimeError):  # tensor names or shapes do not match
        channels = TextChannel(**parts["text"]), ThreadChannel(**parts["thread"])
        return Weights(
            restore_state(gcal, parts["gcal"]), *channels, Stack(**parts["stack"]), thresholds, header.trunk
        ), name


@contextmanager
def _reject_invalid_file(path: Path, *error_types: type[Exception]) -> Iterator[None]:
    try:
        yield
    except error_types as error:
        raise ModelInputError(f"{path} is not a ThreadCred model file") from error
