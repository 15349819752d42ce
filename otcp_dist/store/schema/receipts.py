"""The receipt that `arrivals` leaves for each file that it has scored. Its name alone says that the file is done."""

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
