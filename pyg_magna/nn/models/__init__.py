"""Blocks and whole models."""
