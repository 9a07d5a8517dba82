"""Other programs' weight files, read into arrays by the path of a Flax variable."""
