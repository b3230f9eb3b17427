import shutil
import tomllib
from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest

from faceaudit.cli import main

RELEASE = Path(__file__).parent / "release-0.3.0"


@pytest.fixture(scope="session")
def run_again(tmp_path_factory):
    """Repeat, by name, an audit that release 0.3.0 saved; gives the folder of today's result."""
    copy = shutil.copytree(RELEASE, tmp_path_factory.mktemp("again") / "frozen")
    commands = tomllib.loads((copy / "commands.toml").read_text())

    @cache
    def run(name):
        output = copy.parent / name
        with chdir(copy), pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(copy / "inputs" / "mri")
            patch.setenv("LOKY_MAX_CPU_COUNT", "1")
            with pytest.raises(SystemExit) as ended:
                main([*commands[name].split(), "--no-report", "-o", str(output)])
        assert ended.value.code == (3 if "--require" in commands[name] else 0)
        return output

    return run
