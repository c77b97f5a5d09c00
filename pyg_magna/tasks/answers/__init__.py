"""Asking a trained run: predictions, embeddings and scores, on its own data or on new data."""
