"""`etude lab fill`: a table's gaps, by baselines or by an in-context model after LimiX-2."""
