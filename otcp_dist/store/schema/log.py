"""The promotion log, and the claims that reserve version numbers."""

from otcp_dist.store.schema import Record

RECORDS = (
    Record(
        "log_entry",
        None,
        {
            "event": "text",
            "versions": "[text]",
            "current": "text?",
            "reason": "text",
            "time": "text",
            "facts": "json?",  # A published version's facts, repeated for listings.
        },
        tagged=False,
    ),
    Record("claim", None, {"time": "text"}, tagged=False),
)
