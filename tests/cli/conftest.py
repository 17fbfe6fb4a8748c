from types import SimpleNamespace

import pytest

from selbias.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. Arguments after the first are not split."""
    monkeypatch.chdir(tmp_path)

    def run(line, *whole):
        try:
            code = main([*line.split(), *whole])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run
