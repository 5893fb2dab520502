"""`etude lab world`: a world model played by keys and events, after Zing-0.5."""
