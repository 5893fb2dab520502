"""`etude lab actions`: action tokens that keep near and far in order, after ActionPiece."""
