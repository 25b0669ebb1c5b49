"""What some systems lack."""

import os

import pytest

WINDOWS = os.name == "nt"

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_symlinks = pytest.mark.skipif(WINDOWS, reason="making a link needs a privilege")
needs_to_move_open_files = pytest.mark.skipif(WINDOWS, reason="Windows refuses to move open files")


def assert_mode(path, mode):
    """Windows has no such bits."""
    assert WINDOWS or path.stat().st_mode & 0o777 == mode
