class UsageError(ValueError):
    """A mistake that the user can put right. The command line prints it without a traceback."""
