"""On Windows, output that goes to a file or a pipe starts in a code page such as cp1252."""

import io
import sys

import pytest

from faceaudit.cli import main


@pytest.mark.parametrize(("chosen", "shown"), [("", "Łódź".encode()), ("cp1252", b"\\u0141\xf3d")])
def test_a_name_outside_the_code_page_is_printed(chosen, shown, write, tmp_path, monkeypatch):
    table = write("searches.csv", "subject,mated,rank,score\nann,yes,1,0.9\nbob,yes,2,0.4")
    monkeypatch.setenv("PYTHONIOENCODING", chosen)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        main(["equity", "--transactions", str(table), "--no-report", "-o", str(tmp_path / "Łódź")])
    assert shown in pipe.getvalue()
