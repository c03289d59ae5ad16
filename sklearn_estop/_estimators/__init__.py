"""The classifier, the regressor and the steps of the `fit` that they share."""
