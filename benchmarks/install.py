"""Install faceaudit as a user would, from a wheel and from a git URL, and run it from elsewhere.

python benchmarks/install.py LONDON --models DIR

The environment is new and has no extras. It installs what is committed, and needs a package index.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("london", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    given = parser.parse_args()
    london, models = given.london.resolve(), given.models.resolve()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        venv.create(folder / "env", with_pip=True)

        def run(program, *arguments, code=0):
            start = time.perf_counter()
            command = [folder / "env" / "bin" / program, *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode != code:
                sys.exit(f"{program} {arguments[0]} exited with {done.returncode}:\n{done.stderr}")
            print(f"  {program} {arguments[0]}: {time.perf_counter() - start:.1f} s", flush=True)
            return done.stdout + done.stderr

        url = f"git+{CHECKOUT.as_uri()}"
        run("pip", "wheel", "--no-deps", url)
        for name, source in {"wheel": next(folder.glob("*.whl")), "git URL": url}.items():
            print(f"From a {name}")
            run("pip", "install", "--no-compile", source)
            run("faceaudit", "--help")
            assert "[mri]" in run("faceaudit", "mri", "check", ".", "-o", "checked", code=2)
            run("faceaudit", "demo")
            system = ("--system", "dlib", "--models", models, "--store", "store")
            run(
                "faceaudit",
                "equity",
                london / "manifest.csv",
                *system,
                "--threshold",
                "0.6",
                "-o",
                "out",
            )
            with (folder / "out" / "estimates.csv").open() as file:
                first = next(csv.DictReader(file))
            print(f"  {first['events']} of {first['trials']} found at rank {first['rank']}")
            run("pip", "uninstall", "--yes", "faceaudit")


if __name__ == "__main__":
    main()
