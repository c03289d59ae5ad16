"""`StoppingDisplay`: the plots of a fit, of folds and of a search."""
