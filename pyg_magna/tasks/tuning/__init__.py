"""Searching for a preset. Only `tune.py` can be imported without Optuna."""
