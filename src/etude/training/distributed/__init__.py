"""Training on many processes. The first runs the one loop, and has the others sample and learn."""
