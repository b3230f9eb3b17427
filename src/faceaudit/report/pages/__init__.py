"""What each audit's report says. A page is a module with the three functions of ``Page``."""

from collections.abc import Sequence
from typing import Protocol

from faceaudit.report.pages import compare, equity, inclusion, live, mri
from faceaudit.report.parts import Figure, Section, Summary
from faceaudit.report.view import View


class Page(Protocol):
    def summary(self, view: View) -> Summary: ...
    def chart(self, view: View) -> Figure | None: ...
    def sections(self, view: View) -> Sequence[Section]: ...


PAGES: dict[str, Page] = {
    "equity": equity,
    "inclusion": inclusion,
    "compare": compare,
    "mri": mri,
    "live": live,
}
