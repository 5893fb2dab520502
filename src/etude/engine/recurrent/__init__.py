"""Recurrent and convolution layers on the prefix tree."""
