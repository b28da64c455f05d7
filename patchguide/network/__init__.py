"""Tensor-only composition of the stages. This file imports no torch, for `registry`."""
