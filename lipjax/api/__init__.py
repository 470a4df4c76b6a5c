"""The public calls, the table of architectures and the model folder."""
