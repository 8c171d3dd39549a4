"""Quantize an encoder's linear layers to int8, using oneDNN kernels.

Torch's dynamic quantization uses one scale per batch, so a text's vector would depend on the rest of its batch. This
module uses one scale per token.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from threadcred.models.encoders.cpu_threads import limit_torch_threads

_ZERO_POINT = 128  # activations are unsigned
# Adding 2**23 to a float32 rounds it to an integer in the low mantissa bits, which is faster than a cast.
_ROUNDING_OFFSET = 2.0**23 + _ZERO_POINT
_NO_POST_OPS: tuple[object, ...] = (None, 1.0, 0, torch.float32, "none", [], "")  # no bias, scale or activation


def is_available() -> bool:
    return bool(torch.backends.mkldnn.is_available()) and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear, sample: Tensor) -> None:
        """Quantize `linear`, calibrating on the representative inputs in `sample`, shape (tokens, size)."""
        super().__init__()
        # A few outlier channels would dominate the quantization range. Each channel is therefore centered, and part of
        # its variance is moved into the weights (SmoothQuant, Xiao and others).
        mean = sample.mean(0)
        deviation = sample.std(0)
        deviation = deviation.clamp(min=float(deviation.median()) + 1e-6)
        smoothing = (deviation / linear.weight.norm(dim=0).clamp(min=1e-6)).sqrt()
        self._input_scale, self._input_shift = 1 / smoothing, -mean / smoothing
        self._rounding_offset = torch.full_like(mean, _ROUNDING_OFFSET)  # adding a scalar is not vectorized
        self._bias = nn.functional.linear(mean, linear.weight, linear.bias)
        weight = linear.weight * smoothing
        # Without VNNI, pairs of products are added in 16 bits, which 8-bit weights would overflow.
        max_weight = 127 if torch.cpu.get_capabilities().get("avx512_vnni") else 63
        self._scales = weight.abs().amax(1).clamp(min=1e-12) / max_weight
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        self._weight = torch.ops.onednn.qlinear_prepack((weight / self._scales[:, None]).round().to(torch.int8), None)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = torch.addcmul(self._input_shift, inputs, self._input_scale)
        max_magnitude = torch.maximum(rows.amax(-1, keepdim=True), rows.amin(-1, keepdim=True).neg_())
        integers = (
            torch.addcmul(self._rounding_offset, rows, 127 / max_magnitude, out=rows).view(torch.int32).to(torch.uint8)
        )
        products = torch.ops.onednn.qlinear_pointwise.default(
            integers, 1 / 127, _ZERO_POINT, self._weight, self._scales, self._zero_points, *_NO_POST_OPS
        )
        return torch.addcmul(self._bias, products, max_magnitude, out=products)


@torch.no_grad()
def quantize_model(model: nn.Module, run_sample: Callable[[], object]) -> None:
    """Replace, in place, each linear layer of `model` that `run_sample` calls with calibration text."""
    quantized_layers: dict[nn.Module, Int8Linear] = {}

    def quantize_layer(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if isinstance(layer, nn.Linear):
            quantized_layers[layer] = Int8Linear(layer, inputs[0].flatten(0, -2))

    hooks = [
        layer.register_forward_pre_hook(quantize_layer) for layer in model.modules() if isinstance(layer, nn.Linear)
    ]
    # Use one thread, so that every process on a machine rounds identically and derives the same integers.
    with limit_torch_threads(1):
        run_sample()
    for hook in hooks:
        hook.remove()
    for name, layer in list(model.named_modules()):
        if layer in quantized_layers:
            model.set_submodule(name, quantized_layers[layer])
        elif isinstance(layer, nn.Embedding) and name.endswith("word_embeddings"):
            layer.half()  # it is larger than all the int8 layers together
