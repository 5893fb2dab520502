"""Declares, merges and validates settings. It opens no model and no run."""
