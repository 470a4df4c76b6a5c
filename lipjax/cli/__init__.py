"""The command line. Modules here import JAX only inside a command, so that `--help` is quick."""
