"""What every model stands on: the estimator base, the registry, and bundles."""
