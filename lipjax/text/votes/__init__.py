"""Window votes: a classifier whose bound holds for any function of a window."""
