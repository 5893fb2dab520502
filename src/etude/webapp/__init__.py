"""`etude ui`: pages over the jobs of the command line. Long work runs as those very commands."""
