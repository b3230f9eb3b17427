"""Where a dossier's results hold evidence on what three published texts ask, and where none do.

The texts are paraphrased, and their numbering is kept. Nothing here judges conformity.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import polars as pl

from faceaudit.core.groups import ALL
from faceaudit.core.record import DEGRADED, IN_TRAINING, MAIN, SYSTEM
from faceaudit.notes import listing
from faceaudit.report.objectives import USE
from faceaudit.report.page import Page
from faceaudit.report.parts import Section, TextTable
from faceaudit.report.phrases import quoted
from faceaudit.report.view import View

NONE = "None in these results."
_OUTSIDE = "None: a test of accuracy cannot show these."
_OF_TRAINING = {IN_TRAINING, "training_images"}


class _Evidence(NamedTuple):
    """One kind of evidence that a result may hold."""

    held: Callable[[View], list[str]]
    """What a result holds of it, in a few words each. Empty if it holds none."""
    files: str = "estimates.csv"
    unshown: str = ""
    """The part of what is asked that it does not show."""
    caveat: str = ""

    def where(self, views: Mapping[str, View]) -> str:
        """The results that hold some, with what each holds. Those alike are named together."""
        names: dict[str, list[str]] = {}
        for name, view in views.items():
            if found := self.held(view):
                names.setdefault(listing(found), []).append(quoted(name))
        said = "; ".join(f"{listing(alike)}: {what}" for what, alike in names.items())
        caveat = f"This does not show {self.unshown}." if self.unshown else self.caveat
        return f"{said}. See {self.files}. {caveat}".strip() if said else NONE


def annex(views: Mapping[str, View]) -> Section:
    """The annex of a dossier, from its results by name."""
    tests = {name: view for name, view in views.items() if Page.of(view.result).tests_a_use}
    blocks: list[str | TextTable] = [
        "This annex says which results hold evidence on each point, whether that evidence is good "
        "or bad for the system. It claims no conformity with any text. The points are paraphrased, "
        "so read them in the original. A file named here is in the folder of each result named."
    ]
    if simulated := [quoted(name) for name, view in views.items() if view.record.simulated]:
        blocks.append(f"Simulated, and so no evidence on any real system: {listing(simulated)}.")
    for caption, points in _TEXTS.items():
        rows = [(ask, e if isinstance(e, str) else e.where(tests)) for ask, e in points.items()]
        blocks.append(TextTable(caption, ["What is asked", "Where the evidence is"], rows, 2))
    return Section("Three published texts, point by point", blocks)


def _measured(view: View) -> pl.DataFrame:
    """The main estimates that have a value. A comparison's stand under their plain factors."""
    found = view.result.estimates.filter(pl.col("value").is_not_null(), condition=MAIN)
    if not view.analysis.of_kind(SYSTEM):
        return found
    return found.with_columns(pl.col("factor").replace(SYSTEM, ALL).str.strip_suffix(f":{SYSTEM}"))


def _rates(view: View, *wanted: str) -> list[str]:
    """The rates of error that were measured: those wanted, or else all."""
    names = wanted or [metric.name for metric in view.metrics if metric.error]
    found = _measured(view)["metric"].unique(maintain_order=True)
    return [one.replace("_", " ") if "_" in one else one.upper() for one in found if one in names]


def _accuracy(view: View) -> list[str]:
    found = _rates(view)
    if found and view.analysis.thresholds and len(view.swept_thresholds) > 1:
        found.append("rates by threshold")
    if found and _measured(view)["rank"].drop_nulls().n_unique() > 1:
        found.append("rates by rank")
    return found


def _gallery(view: View) -> list[str]:
    """The size of the gallery in which false positives were measured, if it is known."""
    sizes = _measured(view).filter(metric="fpir", factor=ALL)["gallery_size"].drop_nulls()
    return [f"a gallery of {size:,}" for size in sizes.unique().sort() if view.has_gallery]


def _of_people(view: View, terms: Iterable[str]) -> list[str]:
    """The names of those terms that sort people by who they are. Intersections add no factor."""
    analysis, held = view.analysis, set(terms)
    return [
        view.name(term)
        for term in analysis.terms
        if term in held
        and (term in analysis.primary or analysis.is_personal(term))
        and not view.is_condition(term)
        and not _OF_TRAINING & set(term.split(":"))
        and not (":" in term and set(term.split(":")) <= held)
    ]


def _groups(view: View) -> list[str]:
    """The factors that have rates for two groups or more."""
    sizes = _measured(view).group_by("factor").agg(pl.col("group").n_unique())
    return _by(_of_people(view, sizes.filter(pl.col("group") > 1)["factor"]), "rates by")


def _tested(view: View) -> list[str]:
    tests = view.result.comparisons.filter(pl.col("p").is_not_null())
    return _by(_of_people(view, tests["factor"]), "tests by")


def _by(names: list[str], lead: str) -> list[str]:
    return [f"{lead} {listing(names)}"] if names else []


def _across(view: View) -> list[str]:
    """What the gaps between groups of people were tested against."""
    tests = view.result.interactions
    if tests.is_empty():
        return []
    crossed = tests.filter(pl.col("p").is_not_null()).select("factor", "across").unique()
    return sorted({across for term, across in crossed.rows() if _of_people(view, [term])})


def _uses(view: View) -> list[str]:
    across = _across(view)
    compared = [quoted(name) for name in view.analysis.of_kind(SYSTEM) if SYSTEM in across]
    if USE in across:
        compared.append("image types")
    return _by(compared, "gaps across")


def _environment(view: View) -> list[str]:
    across = _across(view)
    factors = [one for one in across if one in view.analysis.groups and one != USE]
    varied = [view.name(one) for one in factors if view.is_condition(one)]
    if "condition" in across and view.analysis.of_kind(DEGRADED):
        varied.append("simulated degradation")
    return _by(varied, "gaps by")


def _system_factors(view: View) -> list[str]:
    across, swept = _across(view), view.result.tables["threshold_gaps"]["factor"]
    # A use with no threshold has none to move.
    is_swept = view.analysis.thresholds and len(view.swept_thresholds) > 1
    varied = (
        ["threshold"] if "threshold" in across or (is_swept and _of_people(view, swept)) else []
    )
    if "condition" in across and view.analysis.of_kind("gallery"):
        varied.append("gallery" if view.has_gallery else "watchlist")
    return _by(varied, "gaps by")


_Points = dict[str, _Evidence | str]
"""What a text asks, with the evidence on it, or else why no result can hold any."""

_NPL: _Points = {
    "(a) Accuracy in each use: by threshold if live, and by rank otherwise": _Evidence(
        _accuracy, "estimates.csv and thresholds.csv"
    ),
    "(b) How accuracy varies between demographic groups": _Evidence(_groups),
    "(c) Whether that variation is statistically significant": _Evidence(
        _tested, "comparisons.csv"
    ),
    "(d) Whether it is alike in live, retrospective and operator-initiated use": _Evidence(
        _uses,
        "interactions.csv",
        caveat="This is evidence only where what is compared stands for different uses.",
    ),
    "(e) Whether the environment, such as weather, light or crowding, affects it": _Evidence(
        _environment, "interactions.csv"
    ),
    "(f) How the threshold, and the make-up of the watchlist or gallery, affect it": _Evidence(
        _system_factors, "interactions.csv and threshold_gaps.csv"
    ),
}
_NIST: _Points = {
    "6. Independent tests from time to time, which cover demographic groups": _Evidence(
        _groups, unshown="who tested, or how often"
    ),
    "7. Tests in conditions, and with users and devices, much like those of the service": (
        "None in the figures. Only the lab's account of the test can show it."
    ),
    "8. In 1:1 verification, at most 1 false match in 10,000 and 1 false non-match in 100": (
        _Evidence(lambda view: _rates(view, "fmr", "fnmr"))
    ),
    "9. In 1:N searches, at most 1 false positive identification in 1,000": _Evidence(
        lambda view: _rates(view, "fpir") if view.has_gallery else []
    ),
    "10. That rate tested on a gallery at least 90% as large as the one in service": _Evidence(
        _gallery, unshown="the size in service"
    ),
    "12. In verification, no group more than 25% worse than everyone, at one fixed threshold; "
    "groups to include sex, age and skin tone where these affect performance": _Evidence(
        lambda view: _groups(view) if _rates(view, "fmr", "fnmr") else []
    ),
    "13. Tests that conform to ISO/IEC 19795-1:2021 and 19795-10:2024": (
        "None. The method is described, and has not been assessed against either."
    ),
    "1 to 5, 11 and 14: notice, consent, deletion, manual review and publishing results. "
    "The second list: collecting from the right person, and presentation attacks": _OUTSIDE,
}
"""The numbers are those of the section's first list. Its second starts again from 1."""
_ACT: _Points = {
    "2(g) Test procedures and data; measures of accuracy, robustness and discriminatory impact; "
    "test logs, and reports that are dated and signed": _Evidence(
        lambda _: ["settings, inputs and date"],
        "result.json",
        "the provider's own tests, or a signature",
    ),
    "3. The accuracy to expect overall, for the intended purpose": _Evidence(
        _rates, unshown="that the test was like that purpose"
    ),
    "3. The accuracy for the persons or groups on whom it is to be used": _Evidence(
        _groups, unshown="that these are all such groups"
    ),
    "4. Why the measures of performance suit this system": (
        "None. The measures are defined, and the case for them is the provider's to make."
    ),
    "1, the rest of 2 and 3, and 5 to 9: description, development, oversight, risks, changes, "
    "standards, the declaration of conformity and post-market monitoring": _OUTSIDE,
}
_TEXTS = {
    "The NPL equitability study's test strategy (2022), Table 1": _NPL,
    "NIST SP 800-63A-4, section 3.11, on biometrics in identity proofing": _NIST,
    "The EU AI Act, Regulation (EU) 2024/1689, Annex IV: technical documentation": _ACT,
}
