"""The training loop and the files of a run, which all tasks share."""
