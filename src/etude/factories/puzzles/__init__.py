"""Generated tasks with a difficulty, and a worked reply for each."""
