import sys

import pytest

from otcp_dist.errors import InputError
from otcp_dist.files import create_if_absent, list_names, open_location, without_credentials, write_atomically
from otcp_dist.store.journal import Journal
from otcp_dist.store.versions import Store
from tests.store.samples import publish


@pytest.mark.parametrize(
    "url", ["s3://id:hunter2@bucket/a", "s3://id:hunter2/x+y@bucket", "s3://bucket/a?X-Amz-Signature=hunter2"]
)
def test_a_url_with_credentials_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="holds credentials") as caught:
        open_location(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["a:b@c", "s3://bucket/t=12:00/a@b", "abfs://box@account/a", "http://h:90/a@b"]
)
def test_other_colons_and_at_signs_are_allowed(url):
    assert without_credentials(url) == url


def test_an_unknown_kind_of_url_is_one_line():
    with pytest.raises(InputError, match="s4://bucket"):
        open_location("s4://bucket")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(InputError, match="s3 extra"):
        open_location("s3://bucket")


def test_only_the_first_create_wins_and_no_draft_is_left(anywhere):
    fs, path = open_location(anywhere)
    assert [create_if_absent(fs, f"{path}/a", data) for data in (b"1", b"2")] == [True, False]
    assert fs.cat_file(f"{path}/a") == b"1"
    write_atomically(fs, f"{path}/a", b"3")
    assert (fs.cat_file(f"{path}/a"), list_names(fs, path)) == (b"3", ["a"])


def test_a_create_whose_answer_is_lost_still_counts(minio, monkeypatch):
    fs, path = open_location(minio.url)
    send = fs.pipe_file

    def send_and_time_out(*args, **kwargs):
        send(*args, **kwargs)
        raise TimeoutError

    monkeypatch.setattr(fs, "pipe_file", send_and_time_out)
    assert [create_if_absent(fs, f"{path}/a", data) for data in (b"1", b"2")] == [True, False]


def test_a_journal_takes_each_index_once_even_for_equal_entries(anywhere):
    journal = Journal(anywhere)
    assert (journal.entries(), journal.last()) == ([], None)
    assert [journal.append_at(0, {"a": 1}) for _ in range(2)] == [True, False]
    journal.append(lambda index: {"a": index + 1})
    assert (journal.entries(), journal.last()) == ([{"a": 1}, {"a": 2}], {"a": 2})


def test_a_gap_in_a_journal_is_named(tmp_path):
    Journal(str(tmp_path)).append_at(1, {})
    with pytest.raises(InputError, match=r"00000000\.json is missing"):
        Journal(str(tmp_path)).entries()


def test_wrong_credentials_are_bad_input_and_are_not_repeated(minio, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2-hunter2")
    sys.modules["s3fs"].S3FileSystem.clear_instance_cache()
    with pytest.raises(InputError, match=minio.url) as caught:
        publish(Store(minio.url))
    assert "hunter2" not in str(caught.value)


def test_a_missing_bucket_is_bad_input(minio):
    with pytest.raises(InputError, match="bucket"):
        publish(Store(minio.url + "-typo"))
