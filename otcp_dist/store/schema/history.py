"""The record of served rows, under STORE/NAME/record.

head/00000007.json       a `head`: which files make up the record now. The highest number holds
subjects/v3.json         a `subject`
data/*.rows.parquet      ROWS, of some whole windows or of one range of a large window's keys
data/*.totals.parquet    TOTALS of some windows. Its metadata lists their `part`s under "parts"
data/*.checkpoint.npz    the arrays of a `checkpoint`, and its JSON as the bytes of the array "json"
data/*.sealed.json       a `[int]`: the times at which spans of counted rows, no longer kept, start and stop
data/*.deliveries.json   a `{delivery}` by URL
data/*.joins.json        a `joins`
data/*.labelled.parquet  the input columns of one file of scores, with their late true values
runs/ID, scratch/ID/     a run that is under way, and what its workers hand to each other
"""

import pyarrow as pa

from otcp_dist.store.schema import Field, Record

NOT_SAMPLED = 255

# The third element says whether a column may hold nulls.
ROWS = pa.schema(
    [
        ("window", pa.int64(), False),
        ("key", pa.uint64(), False),  # A hash of the row's identity.
        ("copy", pa.uint32(), False),  # Tells apart rows without an id that share a key.
        ("content", pa.uint32(), False),  # A hash of its predictions and true values.
        ("version", pa.int32(), False),
        ("level", pa.float64(), False),
        ("scored", pa.bool_(), False),  # Whether `score` named that version and level, or they were assumed.
        ("known", pa.bool_(), False),
        ("group", pa.int16(), False),  # Its place among the subject's groups; one past them for any other.
        ("covered", pa.float32(), False),
        ("member", pa.float32(), False),
        ("width", pa.float32(), False),
        ("steps", pa.int16(), False),
        ("steps_covered", pa.int16(), False),
        ("step_values", pa.binary()),  # A forecast's true values so far, as float64.
        ("p_value_bin", pa.uint8(), False),  # NOT_SAMPLED, but in a sample of the window.
        ("errors", pa.binary()),  # In a smaller sample: the standardized errors and any ranks, as float16.
    ]
)

TOTALS = pa.schema(
    [
        ("window", pa.int64()),
        ("version", pa.string()),
        ("confidence", pa.float64()),
        ("promised", pa.float64()),
        ("rows", pa.int64()),
        ("pending", pa.int64()),
        ("covered", pa.float64()),
        ("member", pa.float64()),
        ("sized", pa.int64()),
        ("size", pa.float64()),
        ("width", pa.float64()),
        ("steps", pa.int64()),
        ("steps_covered", pa.int64()),
        ("sealed", pa.bool_()),
        ("set_aside", pa.bool_()),
        ("alarm", pa.bool_()),
        ("evidence", pa.float64()),
        ("groups", pa.list_(pa.float64())),
        ("p_values", pa.list_(pa.int64())),
        ("sampled", pa.int64()),
        ("moments", pa.list_(pa.float64())),
    ]
)


def _record(name: str, holder: str | None, /, **fields: str | Field) -> Record:
    return Record(name, holder and f"otcp_dist.{holder}", fields, tagged=False, since=2)


RECORDS = (
    _record(
        "head",
        "store.record.head:Head",
        format="int",
        histories="{index}",
        latest="text?",
        joins="text?",
        scored="text?",
        counted="text?",
    ),
    _record(
        "index",
        "store.record.head:Index",
        windows="windows",
        pages="[page]",
        standing="standing",
        sealed="text?",
        pruned_until="int?",
        deliveries="text?",
        rows_placed="int",
        stretches="[stretch]",
    ),
    _record("windows", "monitoring.windows:Windows", length="int", by_time="bool"),
    _record(
        "page",
        "store.record.head:Page",
        totals="text",
        checkpoint="text?",
        first="int",
        last="int",
        reach="int",
        windows="int",
        versions="[int]",
    ),
    _record("part", "store.record.head:Part", name="text", low="int", high="int"),
    _record("stretch", "store.record.head:Stretch", start="int", rows="int", digests="[int]", pending="bool"),
    _record("delivery", "store.record.head:Delivered", stamp="text", arrival="int", digests="{int}"),
    _record("joins", "store.record.head:Joins", key="text", note="text", files="{joined}"),
    _record(
        "joined",
        "store.record.head:Joined",
        name="text",
        previous="text?",
        digest="text",
        columns="text",
        version="text",
        time="float",
    ),
    _record(
        "subject",
        "monitoring.cells:Subject",
        names="[text]",
        predicted="bool",
        confidence="float",
        dimension="int",
        threshold_rows="int",
        block_rows="float",
        ceiling="float",
        curve="[float]",
        groups="{int}",
        profile="json",
    ),
    _record(
        "standing",
        "monitoring.standing:Standing",
        version="text?",
        window="int?",
        episodes="{episode}",
        controller="controller",
        generous="bool",
        rows="int",
        pending="int",
        covered="float",
        steps="int",
        steps_covered="int",
        groups="{[float]}",
        awaiting="{int}",
    ),
    _record(
        "episode",
        "monitoring.standing:Episode",
        since="int",
        fired="int",
        until="int",
        overall="bool",
        groups="[text]",
    ),
    _record(
        "controller",
        "monitoring.controller:Controller",
        target="float",
        steps="float",
        excess="float",
        on_time="float",
        lag_cost="float",
        last_served="float?",
    ),
    _record(
        "checkpoint",
        None,
        standing="standing",
        overall="alarm",
        group_names="[text]",
        group_alarms="[alarm]",
        windows="[int]",
        ringing="bool",
    ),
    _record(
        "alarm",
        "monitoring.alarm:Alarm",
        share="float",
        steady="array",
        fallen="array",
        aged="array",
        window_rows="int",
        generous_for="int",
        looks="int",
        fresh="bool",
    ),
)
