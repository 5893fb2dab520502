"""`etude lab label`: classes from example pictures, after IGLOSS."""
