"""Ready-made experiments. Each file has a `get_config()`."""
