"""What the kinds of `etude make` are set up with."""
