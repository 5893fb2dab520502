"""`etude lab gaze`: coded behaviour as evidence of a label, after Li, Gatt and Poesio."""
