"""What people see of a run: the HTML report, and metrics for trackers."""
