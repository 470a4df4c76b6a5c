"""The base of all models, their folders and the bundled ones."""
