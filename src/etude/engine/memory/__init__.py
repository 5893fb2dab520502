"""Fits a run into the memory of its device."""
