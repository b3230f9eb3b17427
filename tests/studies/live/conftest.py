import pytest

CAMERAS = """
[[camera]]
name = "n1"
zone = "north"
[[camera]]
name = "n2"
zone = "north"
{second}
[[camera]]
name = "s1"
zone = "south"
"""
HEADERS = {
    "passes": "subject,zone,start,end",
    "crowd": "zone,start,end,people",
    "corrections": "time,camera,candidate,outcome,reason",
}


@pytest.fixture
def study(tmp_path):
    """Write a study from rows split at semicolons. A table may bring a header, before a bar."""

    def save(settings="thresholds = [0.6]", second="", **tables):
        lines = [settings]
        for name, rows in tables.items():
            header, _, rows = rows.rpartition("|")
            header = header or HEADERS.get(name, "time,camera,candidate,score")
            cells = [row.strip() for row in rows.split(";")]
            (tmp_path / f"{name}.csv").write_text("\n".join([header.strip(), *cells]))
            lines.insert(0, f'{name} = "{name}.csv"')
        (tmp_path / "study.toml").write_text("\n".join(lines) + CAMERAS.format(second=second))
        return tmp_path / "study.toml"

    return save
