"""Cross-validated comparison of models.

Every model is trained and tested on the same folds, so that their scores can be compared in pairs. `protocol`
plans the folds, `jobs` fits the models, and `conclusion` gathers the results.
"""
