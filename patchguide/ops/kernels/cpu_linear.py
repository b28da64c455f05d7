"""Matrix products. On an AMD CPU, oneDNN uses the full vector width and MKL does not."""

import torch.nn.functional as F
from llvmlite.binding import get_host_cpu_name
from torch import Tensor

IS_AMD_CPU = get_host_cpu_name().startswith("znver")
MIN_MULTIPLICATIONS = 1 << 22
MIN_ELEMENTS = 20480
"""torch gives a smaller input to a very slow convolution of its own."""
TRANSPOSE_MIN_ELEMENTS = 1 << 20


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not IS_AMD_CPU:
        # MKL overwrites its output much faster than it accumulates into a copy of the bias.
        return F.linear(inputs, weight) if bias is None else F.linear(inputs, weight).add_(bias)
    if bias is None and weight.numel() > max(inputs.numel(), TRANSPOSE_MIN_ELEMENTS):
        # oneDNN copies its weights but not its data, so the larger operand is passed as the data.
        transposed = linear(weight, inputs.reshape(-1, inputs.shape[-1]))
        return transposed.T.contiguous().view(*inputs.shape[:-1], len(weight))
    if inputs.numel() <= MIN_ELEMENTS or inputs.numel() * len(weight) < MIN_MULTIPLICATIONS:
        return F.linear(inputs, weight, bias)
    rows = inputs.reshape(1, 1, -1, inputs.shape[-1]).contiguous().permute(0, 3, 1, 2)
    # Dilation has no effect on a 1 × 1 convolution, but keeps torch from falling back to MKL.
    outputs = F.conv2d(rows, weight[:, :, None, None], bias, dilation=2)
    return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], len(weight))
