import dataclasses
import json
from pkgutil import resolve_name

import pytest

import otcp_dist
from otcp_dist import InputError
from otcp_dist.store import archive, schema
from otcp_dist.store.versions import Store
from tests.helpers import regression_table
from tests.store.schema.snapshot import FOLDER, described

RECORDS = [record for records in schema.by_module().values() for record in records]


def test_the_schema_is_that_of_its_format_number():
    written = {path.stem: json.loads(path.read_text()) for path in FOLDER.glob("*.json")}
    today = {module: described(records) for module, records in schema.by_module().items()}
    assert today == written, "What is stored has changed. That takes a new format: see snapshot.py."


def test_every_record_has_a_name_of_its_own():
    assert len({record.name for record in RECORDS}) == len(RECORDS)


@pytest.mark.parametrize("record", [each for each in RECORDS if each.holder], ids=lambda each: each.name)
def test_a_record_stores_every_field_of_its_class(record):
    own = {field.name for field in dataclasses.fields(resolve_name(record.holder)) if field.compare}
    assert {field.attribute or name for name, field in record.fields.items()} == own


def rewritten(folder, change):
    """Store a version again, with sound checksums, after a change to its attributes."""
    url = Store(folder).location("versions", "v1")
    files = archive.read(url)
    root = json.loads(files["zarr.json"])
    change(root["attributes"])
    archive.write(url, files | {"zarr.json": json.dumps(root).encode()})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored["facts"].update(mood="fine"), r"a field, 'facts.mood', that store format"),
        (lambda stored: stored["region"]["shape"].update(x=1), r"a field, 'region.shape.x'"),
        (lambda stored: stored["region"].update({"is": "blob"}), r"a kind of predictor, 'blob'"),
        (lambda stored: stored["layout"].pop("names"), r"layout.names should be a list"),
        (
            lambda stored: stored.update(format=99),
            rf"format 99, and this release reads format {schema.FORMAT}",
        ),
    ],
)
def test_what_the_schema_does_not_know_gets_one_line(rng, tmp_path, change, message):
    otcp_dist.calibrate(regression_table(rng.normal(size=(100, 2))), tmp_path)
    rewritten(tmp_path, change)
    with pytest.raises(InputError, match=message) as caught:
        otcp_dist.load(tmp_path)
    assert "\n" not in str(caught.value)


def test_an_unknown_field_in_the_log_gets_one_line(rng, tmp_path):
    otcp_dist.calibrate(regression_table(rng.normal(size=(100, 2))), tmp_path)
    entry = tmp_path / "default" / "log" / "00000000.json"
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"mood": "fine"}))
    with pytest.raises(InputError, match=r"00000000.json has a field, 'mood'"):
        otcp_dist.versions(tmp_path)
