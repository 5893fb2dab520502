"""Coconut: positions whose input is the last hidden state of the position before."""
