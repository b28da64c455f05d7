"""A matrix of embeddings in a quarter of the memory."""

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.precision import EPSILON

BLOCK_SIZE = 64


class QuantizedMatrix:
    """Stores rows as int8, with one scale for each block of 64 columns. Rows index as floats.

    >>> matrix = QuantizedMatrix(2, 3, torch.device("cpu"))
    >>> matrix[torch.tensor([1])] = torch.tensor([[1.0, -0.5, 0.0]])
    >>> matrix[torch.tensor([1])].round(decimals=2)
    tensor([[ 1.0000, -0.5000,  0.0000]])
    """

    def __init__(self, row_count: int, column_count: int, device: torch.device) -> None:
        self.shape, self.device = (row_count, column_count), device
        shape = row_count, -(-column_count // BLOCK_SIZE)
        self._values = torch.empty(*shape, BLOCK_SIZE, dtype=torch.int8, device=device)
        self._scales = torch.empty(*shape, 1, device=device)

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, rows: Tensor, values: Tensor) -> None:
        blocks = F.pad(values, (0, -self.shape[1] % BLOCK_SIZE)).unflatten(1, (-1, BLOCK_SIZE))
        self._scales[rows] = scales = blocks.abs().amax(2, keepdim=True) / 127 + EPSILON
        self._values[rows] = (blocks / scales).round_().to(torch.int8)

    def __getitem__(self, rows: Tensor) -> Tensor:
        blocks = self._values.index_select(0, rows).float().mul_(self._scales[rows])
        return blocks.flatten(1)[:, : self.shape[1]]
