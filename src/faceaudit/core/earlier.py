"""Records that earlier releases saved, brought into today's form as they are read.

This is the one place that knows their ways. Their tables are never changed, and no method of theirs
is kept: what must be worked out again is worked out by today's.
"""

import re
from collections.abc import Set
from dataclasses import replace
from typing import Any

import polars as pl

from faceaudit.core.groups import set_aside_note
from faceaudit.core.record import CONTROL, IN_TRAINING
from faceaudit.core.transactions import personal_factors
from faceaudit.notes import Note, for_board, for_referee

Saved = dict[str, Any]
"""The content of a ``result.json``."""

_SET_ASIDE = re.compile(
    r"(?:(.+): )?Shown, and left out of every comparison by ([^:]+): (“.*”)\. Their attempts .*",
    re.DOTALL,
)
_RANGE = re.compile(
    r"(?:(.+): )?The values of ([^,]+), (.+ to .+), were banded in thirds of (.*)\."
)


def files_of(saved: Saved) -> list[str]:
    """The tables and other files that a result was saved with, beside those that all have."""
    if "files" in saved:
        return list(saved["files"])
    analysis, tables = saved["analysis"], ["estimates", "comparisons", "interactions", "summaries"]
    if analysis.get("methods", 1) > 1:
        tables += ["thresholds", "requirements"]
        tables += ["fmr_matrix"] * (analysis["kind"] in ("pairs", "unnamed_pairs"))
    return [f"{name}.csv" for name in tables] + ["megaface.json"] * bool(saved.get("inclusion"))


def upgraded(saved: Saved, transactions: pl.DataFrame) -> Saved:
    """The record as today's release would have saved it."""
    if "remarks" in saved:
        return saved
    cautions, warnings = saved.get("cautions", []), saved.get("warnings", [])
    remarks = [
        replace(
            _note(text),
            source="tables" if text in cautions else "slip" if text in warnings else "inputs",
        )
        for text in saved.get("notes", [])
    ]
    analysis = _analysis(saved, transactions)
    return saved | {"analysis": analysis, "remarks": remarks, "files": files_of(saved)}


def _analysis(saved: Saved, transactions: pl.DataFrame) -> Saved:
    def kind(part: Saved, named: str | None, condition: str) -> str | None:
        """A deployment's alerts were saved as passes, and told from them by their outcomes."""
        if named != "passes" and not part.get("live"):
            return named
        rows = transactions.filter(condition=condition)
        has_outcomes = "alert_outcome" in rows.columns and not rows["mated"].any()
        return "alerts" if has_outcomes and rows.height else "passes"

    analysis, site = dict(saved["analysis"]), saved.get("deployment") or {}
    baseline = analysis.get("baseline", "main")
    analysis["kind"] = kind(analysis, analysis.get("kind", "searches"), baseline)
    analysis["conditions"] = {
        name: ({"ranked": False} if own.get("live") else {})
        | own
        | {"rows": kind(own, own.get("rows"), name)}
        for name, own in analysis.get("conditions", {}).items()
    }
    analysis.setdefault("methods", 1)
    target = saved["settings"].get("target_fpir") or saved["settings"].get("target_fmr")
    analysis["matched_fpir"] = analysis.get("matched_fpir") or target
    analysis.setdefault("metrics", ["tpir", "fpir", "selectivity", "fta"])
    analysis["scored_from"] = site.get("logged_from")
    rows = {analysis["kind"], *(one["rows"] for one in analysis["conditions"].values())}
    analysis["may_recur"] = bool(rows & {"counts", "unnamed_pairs"})
    if saved.get("inclusion"):
        analysis["implied"] = ["training_images"]
        analysis["controlled"] = IN_TRAINING if CONTROL in analysis["conditions"] else None
    if analysis.get("personal") is None:
        occasion = [*(saved["settings"].get("environment") or []), *site.get("conditions", [])]
        known = transactions.select("subject", *analysis["groups"]).drop_nulls("subject")
        analysis["personal"] = personal_factors(known, list(analysis["groups"]), occasion)
    return analysis


def _note(text: str) -> Note:
    """Notes were saved as sentences. Those that may tell of one person get their facts back."""
    if found := _SET_ASIDE.fullmatch(text):
        note = set_aside_note(found[2], re.findall("“(.*?)”(?=, “| and “|$)", found[3], re.DOTALL))
    elif found := _RANGE.fullmatch(text):
        note = for_referee(
            "extreme_values",
            "The values of {factor}, {extremes}, were banded in thirds of {basis}.",
            factor=found[2],
            extremes=found[3],
            basis=found[4],
        )
    else:
        return for_board("as_saved", "{text}", text=text)
    return replace(note, result=found[1])


def may_tell_of(note: Note, files: Set[str], groups: Set[str]) -> bool:
    """Whether a note of an earlier release has to go when someone is erased.

    The lowest and highest values of a factor are single people's. Any other sentence is not
    edited, and goes whole if it names one of their files or groups.
    """
    if note.kind != "as_saved":
        return note.kind == "extreme_values"
    named = [*files, *map(repr, groups), *(f"“{group}”" for group in groups)]
    return any(name in str(note) for name in named)
