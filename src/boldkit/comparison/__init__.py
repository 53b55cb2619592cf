"""Every model on the same folds: the protocol, its jobs and its results."""
