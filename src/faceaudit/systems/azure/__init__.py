"""Microsoft's Azure Face service, as a system that gives candidate lists."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from faceaudit.errors import Problem, Problems
from faceaudit.extras import has_extra, require_extra
from faceaudit.systems.protocol import ListGallery, ListSystem

ENDPOINT, KEY = "AZURE_FACE_ENDPOINT", "AZURE_FACE_KEY"
API, DETECTION, RECOGNITION = "v1.2", "detection_03", "recognition_04"
CANDIDATES = 50


@dataclass(frozen=True)
class Azure:
    endpoint: str = field(repr=False)
    key: str = field(repr=False)
    files: Iterator[Path] | None = field(default=None, repr=False)
    """The checkpoint's file for each gallery in turn."""

    name = "azure"
    uploads = True
    list_length = CANDIDATES
    lower_is_closer = False
    score_range = (0.0, 1.0)

    @property
    def provenance(self) -> dict[str, str]:
        return {
            "api": API,
            "detector": DETECTION,
            "recogniser": RECOGNITION,
            "sdk": version("azure-ai-vision-face") if has_extra("azure") else "not installed",
        }

    def check_ready(self) -> None:
        problems = Problems()
        problems.attempt(lambda: require_extra("azure", "The system 'azure'"))
        if not _is_private(self.endpoint):
            fault = "is not an https address" if self.endpoint else "is not set"
            fix = "Set it to your resource's endpoint, https://NAME.cognitiveservices.azure.com."
            problems.append(Problem(f"{ENDPOINT} {fault}.", fix))
        if not (self.key and self.key.isascii() and self.key.isprintable()):
            fault = "holds characters that no key has" if self.key else "is not set"
            problems.append(Problem(f"{KEY} {fault}.", "Set it to a key of your Face resource."))
        problems.raise_any()

    def resuming(self, folder: Path) -> ListSystem:
        return replace(self, files=(folder / f"gallery-{n}.jsonl" for n in count(1)))

    def gallery(self) -> AbstractContextManager[ListGallery]:
        self.check_ready()
        from faceaudit.systems.azure.service import person_group

        return person_group(self.endpoint, self.key, next(self.files) if self.files else None)


def load() -> ListSystem:
    """The service that the environment names. Nothing is sent until a gallery is opened."""
    endpoint, key = (os.environ.get(name, "").strip() for name in (ENDPOINT, KEY))
    return Azure(endpoint.rstrip("/"), key)


def _is_private(endpoint: str) -> bool:
    """Whether faces and the key would travel encrypted, or stay on this machine."""
    try:
        parts = urlsplit(endpoint)
    except ValueError:
        return False
    if not parts.hostname or "@" in parts.netloc or "\\" in parts.netloc:
        return False
    local = parts.hostname in ("127.0.0.1", "::1", "localhost")
    return parts.scheme == "https" or (parts.scheme == "http" and local)
