import json
import re
from pathlib import Path

import numpy as np
import pytest
import xarray

from otcp_dist.errors import InputError, OtcpError
from otcp_dist.files import open_location
from otcp_dist.store.versions import Store
from tests.store.samples import mark_of, publish, statuses

ARRAYS = {
    "zeros": np.zeros(4),
    "columns": np.asfortranarray(np.arange(6, dtype=np.float32).reshape(3, 2)),
    "extremes": np.array([np.inf, -np.inf, np.nan]),
    "empty": np.zeros((0, 3), np.int32),
    "scalar": np.array(2**64 - 1, np.uint64),
    "flags": np.array([True, False]),
}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store [1]")


def test_a_version_comes_back_as_it_was_written(anywhere):
    attributes = {"names": ["é", "<b>"], "facts": {"rows": 3}}
    assert Store(anywhere).publish(ARRAYS, attributes) == "v1"
    stored = Store(anywhere).read()
    assert (stored.version, stored.attributes, stored.arrays.keys()) == ("v1", attributes, ARRAYS.keys())
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(stored.arrays[name], array, strict=True)


@pytest.mark.filterwarnings("error")
def test_xarray_opens_a_version(tmp_path):
    Store(tmp_path).publish(ARRAYS, {"names": ["a"]})
    dataset = xarray.open_zarr(tmp_path / "default/versions/v1")
    assert dataset.attrs == {"names": ["a"], "format": 2}
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(dataset[name].values, array)


def test_attributes_that_are_not_strict_json_publish_nothing(store):
    with pytest.raises(ValueError, match="JSON"):
        store.publish({}, {"threshold": np.inf})
    assert not Path(store.url).exists()


def test_rollbacks_retrace_the_promotions(store):
    for mark in (1, 2, 3):
        publish(store, mark, promote=mark != 2)
    store.promote(2, "by hand")
    assert mark_of(store) == 2
    assert [store.rollback(), store.rollback()] == ["v3", "v1"]
    assert statuses(store) == {"v1": "current", "v2": "rolled back", "v3": "rolled back"}
    with pytest.raises(InputError, match="no earlier version"):
        store.rollback()


def test_a_refused_version_is_kept_with_its_reason(store):
    publish(store, 1)
    store.refuse(publish(store, 2, promote=False), "covers 0.4")
    assert [(info.status, info.reason) for info in store.versions()] == [
        ("current", ""),
        ("refused", "covers 0.4"),
    ]
    assert (mark_of(store), mark_of(store, "2")) == (1, 2)
    with pytest.raises(InputError, match="is current"):
        store.refuse("v1", "no")


def test_a_promotion_does_not_override_one_made_meanwhile(store):
    publish(store, 1), publish(store, 2, promote=False), publish(store, 3)
    with pytest.raises(OtcpError, match="v3 replaced v1"):
        store.promote("v2", replacing="v1")
    assert store.current() == "v3"


def test_pruning_spares_the_current_version_and_never_frees_a_number(anywhere):
    store = Store(anywhere)
    for mark in range(1, 7):
        publish(store, mark, promote=mark <= 3)
    assert store.prune(keep=1, spare=["v4"]) == ["v1", "v5"]
    assert statuses(store) == {"v2": "retired", "v3": "current", "v4": "candidate", "v6": "candidate"}
    fs, path = open_location(store.location("versions"))
    assert not [name for name in fs.find(path) if re.search("/v[15]", name)]
    with pytest.raises(InputError, match="v5 has been pruned"):
        store.promote("v5")
    store.prune(keep=0)
    assert publish(store) == "v7"


def test_models_do_not_share_versions(store):
    other = Store(store.url, "other")
    assert (publish(store, 1), publish(other, 2)) == ("v1", "v1")
    assert (mark_of(store), mark_of(other)) == (1, 2)
    with pytest.raises(InputError, match=r"no model 'othre'\. Pass --name: default, other"):
        Store(store.url, "othre").read()


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", "a b", "-x", "a\n", "x" * 101])
def test_a_name_cannot_leave_its_folder(tmp_path, name):
    with pytest.raises(InputError, match="cannot name a model"):
        Store(tmp_path, name)


@pytest.mark.parametrize(
    "use", [Store.read, Store.versions, Store.rollback, lambda s: s.promote(1), lambda s: s.prune(1)]
)
def test_a_mistyped_store_is_named_and_not_created(anywhere, use):
    with pytest.raises(InputError, match=re.escape(f"no store at {anywhere}")):
        use(Store(anywhere))
    fs, path = open_location(anywhere)
    assert not fs.exists(path)


def test_a_file_is_not_a_store(tmp_path):
    (tmp_path / "file").write_text("mine")
    for use in (Store.read, publish):
        with pytest.raises(InputError, match="file"):
            use(Store(tmp_path / "file"))


def test_every_deleted_or_altered_file_is_refused_by_name(anywhere):
    store = Store(anywhere)
    publish(store)
    fs, path = open_location(store.location("versions"))
    files = fs.find(path)
    assert len(files) == 6
    for file in files:
        name, original = re.escape(file.removeprefix(path)), fs.cat_file(file)
        fs.pipe_file(file, original[:-1] + bytes([original[-1] ^ 1]))
        with pytest.raises(InputError, match=f"{name} (does not match its checksum|is not JSON)"):
            store.read()
        fs.rm_file(file)
        with pytest.raises(InputError, match=f"{name} is missing"):
            store.read()
        fs.pipe_file(file, original)
    assert mark_of(store) == 0


def test_a_damaged_version_is_neither_promoted_nor_rolled_back_to(store):
    publish(store, 1), publish(store, 2)
    Path(store.location("versions/v1/grid/c/0/0")).unlink()
    for use in (store.rollback, lambda: store.promote(1)):
        with pytest.raises(InputError, match="grid/c/0/0 is missing"):
            use()
    assert store.current() == "v2"


@pytest.mark.parametrize("content", [b"", b"[]", b'{"writer": 1}', b"\xff"])
def test_a_damaged_log_entry_is_named(store, content):
    publish(store)
    Path(store.location("log/00000000.json")).write_bytes(content)
    with pytest.raises(InputError, match=r"log/00000000\.json"):
        store.read()


@pytest.mark.parametrize("file", ["v1.manifest.json", "v1/zarr.json"])
def test_an_unknown_format_names_both_numbers(store, file):
    publish(store)
    path = Path(store.location("versions", file))
    content = json.loads(path.read_text())
    content.get("attributes", content)["format"] = 99
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match="format 99, and this release reads format 2"):
        store.read()
