import os
import pwd

import pytest

from latmond.core.errors import InputError
from latmond.settings.load import default_file, load


def test_a_closed_settings_folder_stops_the_service_and_nobody_else(tmp_path, monkeypatch):
    shared, me = tmp_path / "etc/latmond.toml", os.geteuid()
    monkeypatch.setattr("latmond.settings.load._SHARED", shared)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    assert default_file() is None
    shared.parent.mkdir(mode=0)
    os.seteuid(me or pwd.getpwnam("nobody").pw_uid)  # Nothing is closed to root.
    try:
        with pytest.raises(InputError, match=r"etc/latmond\.toml .*Permission denied"):
            load(environ={})
        monkeypatch.delenv("STATE_DIRECTORY")
        assert default_file() is None
    finally:
        os.seteuid(me)
        shared.parent.chmod(0o700)
