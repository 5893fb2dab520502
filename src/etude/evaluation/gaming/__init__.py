"""Ways to earn a reward without doing the task: searched for, and watched for."""
