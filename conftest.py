import os

# As the commands do: spinning threads make torch many times slower on shared cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Without cached bytecode, each subprocess would compile its imports again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import pytest
import torch

# The workers share the cores. Two threads still exercise the parallel code.
torch.set_num_threads(2)


@pytest.fixture(autouse=True)
def _seeded():
    """Makes the tests and the docstrings' examples repeatable."""
    torch.manual_seed(0)
