"""Edge0: experts that stay on the disk, and pass through a pool of bounded size."""
