"""Datasets, images and the input pipeline. Nothing here knows a model, or writes to a dataset."""
