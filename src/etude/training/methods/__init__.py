"""Each method is a few choices among rollouts, credits and losses."""
