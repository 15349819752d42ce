"""Write down the schema of a format that has not been released: `python -m tests.store.schema.snapshot`."""

import json
import sys
from pathlib import Path

from otcp_dist.store import schema

RELEASED_FORMATS = (1,)
FOLDER = Path(__file__).with_name(f"format-{schema.FORMAT}")


def described(records):
    """What is stored, without what the code calls it."""
    return {
        record.name: {
            "family": record.family,
            "tagged": record.tagged,
            "fields": {
                name: field.type if field.since == 1 else [field.type, field.since, field.before]
                for name, field in record.fields.items()
            },
        }
        for record in records
    }


if __name__ == "__main__":
    if schema.FORMAT in RELEASED_FORMATS:
        sys.exit(f"Format {schema.FORMAT} is released. Raise FORMAT, and see store/upgrade.py.")
    FOLDER.mkdir(exist_ok=True)
    for module, records in schema.by_module().items():
        (FOLDER / f"{module}.json").write_text(json.dumps(described(records), indent=1) + "\n")
