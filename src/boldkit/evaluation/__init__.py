"""Descriptions of the scored samples, and scores by subgroup.

Both cross-validation and the evaluation of a fitted model on another cohort report these.
"""
