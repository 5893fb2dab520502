"""The public functions: each is a signature, a docstring and a call of its job."""
