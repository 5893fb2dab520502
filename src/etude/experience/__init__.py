"""Learning without weights: confidence, and telling ill-posed questions."""
