"""Finds what a checker would wrongly reward, and what is wrong with the tasks. Needs no model."""
