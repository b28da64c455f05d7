"""Batching, threads, memory estimates, fitting and model selection."""
