"""Care that this machine does not need, but others do."""

import itertools
import sys
from unittest import mock

import pytest

import tachiomdb
from tachiomdb.storage import files, platform

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fcntl")


def test_as_on_macos_drafts_and_commits_get_a_full_sync(path, monkeypatch):
    monkeypatch.setattr(platform, "FULL_SYNC", 51)
    monkeypatch.setattr(platform.fcntl, "fcntl", fcntl := mock.Mock())
    with tachiomdb.connect(path) as con:
        assert [call.args[1] for call in fcntl.mock_calls].count(
            51
        ) == 2  # the file, and its folder
        environment = con._transactions.database.environment
        monkeypatch.setattr(environment, "_handle", handle := mock.Mock(wraps=environment._handle))
        con.insert("a", [[1.0]])
        handle.sync.assert_called_once_with(True)


def test_the_first_commit_syncs_a_name_that_a_killed_process_may_not_have(path, monkeypatch):
    tachiomdb.connect(path).close()
    monkeypatch.setattr(platform, "sync", sync := mock.Mock())
    with tachiomdb.connect(path) as con:
        con.insert("a", [[1.0]])
        con.insert("b", [[1.0]])
    sync.assert_called_once_with(str(path.parent.resolve()))


def test_as_on_windows_a_file_that_is_being_replaced_is_waited_for(path, monkeypatch):
    tachiomdb.connect(path).close()
    monkeypatch.setattr(platform, "CAN_REPLACE_OPEN_FILE", False)
    refusals = itertools.chain([PermissionError()] * 2, itertools.repeat(mock.DEFAULT))
    reading = mock.Mock(wraps=files.read_header, side_effect=refusals)
    monkeypatch.setattr(files, "read_header", reading)
    with tachiomdb.connect(path) as con:
        assert len(con) == 0
