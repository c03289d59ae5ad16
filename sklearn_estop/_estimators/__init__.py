"""The classifier, the regressor and the fit sequence that they share."""
