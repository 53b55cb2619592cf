"""Covariates and sites: their design matrix, removing them (ComBat for a site), and matching on them."""
