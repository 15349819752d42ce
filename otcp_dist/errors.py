"""The errors that a user can act on. Each message says where, what, and what to do."""


class OtcpError(Exception):
    """A job failed."""

    exit_code = 1


class InputError(OtcpError, ValueError):
    """The data, the settings or the store cannot be used. Trying again will not help."""

    exit_code = 2


class SolverError(OtcpError):
    """A transport problem did not converge."""
