"""The name moved to `tasks.scored`."""

from otcp_dist.tasks.scored import carried_name

__all__ = ["carried_name"]
