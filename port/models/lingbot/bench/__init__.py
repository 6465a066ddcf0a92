"""Timing and tuning of the whole pipeline."""
