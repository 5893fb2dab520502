"""Constrained decoding with llguidance: which tokens a reply may go on with."""
