"""Measuring and showing boxes."""
