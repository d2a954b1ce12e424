"""Stored models and training checkpoints."""
