"""`etude search`, which composes training runs."""
