"""What `otcp score` is compared with: pyarrow reads the input and writes the output, on every core.

Nothing is computed: one batch of real output is written again and again.
Arguments: the input folder, one part of the output, a folder to write to, and the writer's options as JSON.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq


def first_batch(path: Path):
    return next(pq.ParquetFile(path, read_dictionary=["version", "missed_by"]).iter_batches(2**17))


if __name__ == "__main__":
    source, example, target = map(Path, sys.argv[1:4])
    output, options = first_batch(example), json.loads(sys.argv[4])

    def copy(path: Path) -> None:
        with pq.ParquetWriter(str(target / path.name), output.schema, **options) as writer:
            for batch in pq.ParquetFile(path).iter_batches(2**17, use_threads=False):
                writer.write(output[: len(batch)])

    target.mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(copy, sorted(source.iterdir())))
