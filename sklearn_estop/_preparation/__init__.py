"""Turns X into the inputs of a module: the table preparation, or a preprocessor of your own."""
