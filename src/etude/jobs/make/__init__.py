"""The work of each kind of `make`."""
