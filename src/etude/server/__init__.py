"""An OpenAI-compatible server, and the user's own agent as a client of one."""
