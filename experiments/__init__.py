"""Launchers for the published figures; run them as `python -m experiments.NAME`."""
