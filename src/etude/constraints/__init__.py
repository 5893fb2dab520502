"""The form that replies are held to: labels, choices, a regex or a JSON schema."""
