"""Progress where the output is a file."""

from faceaudit.cli import console


def test_long_work_writes_a_line_now_and_then(monkeypatch, capsys):
    clock = iter([0, 10, 31, 31, 40, 70, 70])
    monkeypatch.setattr(console, "monotonic", lambda: next(clock))
    with console.progress_bar() as progress:
        for done in range(1, 5):
            progress("Embedding", done, 4)
    assert capsys.readouterr() == ("", "Embedding: 50%\nEmbedding: 100%\n")
