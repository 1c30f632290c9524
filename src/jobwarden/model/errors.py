"""Failures that the user is told about in one line."""


class JobwardenError(Exception):
    exit_code = 1


class UsageError(JobwardenError):
    """A bad argument or config file."""

    exit_code = 2
