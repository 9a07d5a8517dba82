"""Flax layers and backbones. Maps are (images, rows, columns, channels) in the input's dtype."""
