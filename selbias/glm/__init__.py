"""Bayesian additive models with shrunken terms, shared by the selection and outcome models."""
