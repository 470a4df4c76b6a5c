"""Graphs from JAX functions."""
