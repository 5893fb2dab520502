"""The ready plans. Each file is a whole program, on the standard library alone."""
