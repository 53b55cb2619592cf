"""Linear algebra that the models share: ridge regression, SVMs, calibration and principal components."""
