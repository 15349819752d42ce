"""The receipt that `arrivals` leaves for each file that it has scored. Only its name is ever read."""

from otcp_dist.store.schema import Record

RECORDS = (
    Record(
        "receipt",
        None,
        {
            "file": "text",
            "rows": "int",
            "pending": "int",
            "confidence": "float",
            "out": "text",
            "version": "text",
        },
        tagged=False,
    ),
)
