"""Tables and weight files in, result files out. Nothing here imports JAX."""
