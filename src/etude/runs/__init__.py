"""Finds, opens, creates, locks and resumes runs."""
