"""Reading and checking the data that a task is given."""
