"""A run's model and attempts, in the forms that other tools take."""
