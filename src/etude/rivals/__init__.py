"""The cheap ways of doing a job, which a trained model has to beat."""
