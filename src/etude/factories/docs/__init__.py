"""Questions and answers from private documents."""
