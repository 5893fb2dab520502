"""`etude lab locate`: the steps of TAB (Think, Act, Build) as one fixed program."""
