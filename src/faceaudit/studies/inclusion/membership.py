"""Could an outsider tell who was trained on? The rows of ``estimates.csv``, and the page's answer.

A person's score is the mean closeness of their own images to each other. It is worked out from the
trials whenever the table is, and never saved. So ``verify`` checks these rows as it does any other,
and ``forget`` makes them again without the person.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from faceaudit.core.counting import ESTIMATES, withheld
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Measure
from faceaudit.core.record import CONTROL, IN_TRAINING, MAIN, NET_OF_CONTROL
from faceaudit.core.tables import STANDARD, Workings
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.notes import count
from faceaudit.report.parts import Answer, Point
from faceaudit.report.phrases import percent, signed, span
from faceaudit.report.view import Row, View
from faceaudit.stats.estimates import Method
from faceaudit.stats.people import auc, auc_difference, tpr_at

AUC, TPR = "membership_auc", "membership_tpr"
_RATES = {"fpr_0.1": 0.1, "fpr_0.01": 0.01}
"""The false positive rates, by the name of their condition."""

DEFINITIONS = [
    Point(
        AUC,
        "The chance that someone trained on has images closer to each other than someone who was "
        "not, with ties as a half. Guessing gives 50%. Under net_of_control it is the model's "
        "less the control's.",
    ),
    Point(
        TPR,
        "The share of those trained on whom that closeness picks out, while it wrongly picks at "
        "most 10% (fpr_0.1) or 1% (fpr_0.01) of the others.",
    ),
]


def _people(trials: Transactions) -> pl.DataFrame:
    """Each person who has a scored trial: whether ``inside`` the training data, and ``score``."""
    mean = pl.col("score").list.mean()
    return (
        trials.table.lazy()
        .filter(MATED, pl.col("score").is_finite())
        .group_by(pl.col("subject"), inside=pl.col(IN_TRAINING) == "yes")
        # Sorted lists are summed in one order, whatever the threads do.
        .agg(pl.col("score").cast(pl.Float64).sort())
        .with_columns(pl.col("subject").cast(pl.String), score=trials.sign * mean)
        .sort("subject")
        .collect()
    )


def _rows(work: Workings) -> Iterator[Row]:
    """No row has a threshold, since that would be one person's own score."""
    model = _people(work.conditions[MAIN])
    samples = {(AUC, MAIN): model} | {(TPR, name): model for name in _RATES}
    if CONTROL in work.conditions:
        samples[AUC, CONTROL] = control = _people(work.conditions[CONTROL])
        samples[AUC, NET_OF_CONTROL] = model.join(control, on="subject", maintain_order="left")
    for (metric, condition), people in samples.items():
        scores, inside = people["score"].to_numpy(), people["inside"].to_numpy().astype(np.bool_)
        trained, others = int(inside.sum()), int((~inside).sum())
        row: Row = {"metric": metric, "condition": condition, "factor": ALL, "group": ALL}
        row["subjects"] = people.height
        if min(trained, others) < (least := max(2, work.analysis.min_group)):
            too_few = withheld(work.analysis.model_copy(update={"min_group": least}))
            yield row | {"method": str(too_few)}
        elif condition == NET_OF_CONTROL:
            found = auc_difference(scores, people["score_right"].to_numpy(), inside)
            yield row | found._asdict() | {"method": Method.PAIRED_DELONG.value}
        elif metric == AUC:
            yield row | auc(scores, inside)._asdict() | {"method": Method.DELONG.value}
        elif others < (needed := round(1 / _RATES[condition])):
            yield row | {"method": f"needs {needed} people not trained on"}
        else:
            events, found = tpr_at(scores, inside, _RATES[condition])
            method = Method.CHOSEN_THRESHOLD.after(Method.CLOPPER_PEARSON)
            yield row | found._asdict() | {"events": events, "trials": trained, "method": method}


def _estimates(work: Workings) -> pl.DataFrame:
    ours = pl.DataFrame(list(_rows(work)), schema=ESTIMATES)
    return pl.concat([STANDARD["estimates"].make(work), ours])


WITH_MEMBERSHIP = replace(STANDARD["estimates"], make=_estimates)


def answer(view: View) -> Answer | None:
    """None for a result of a release that did not measure it."""
    question = "Could an outsider tell who was trained on?"
    if AUC not in view.result.estimates["metric"]:
        return None
    if not (model := view.overall(Measure(AUC))):
        return Answer(question, "Not tested: too few people have two usable images.")
    control, net = (view.overall(Measure(AUC), name) for name in (CONTROL, NET_OF_CONTROL))
    said = [
        "Given one person who was trained on and one who was not, picking the one whose images "
        f"the model finds more alike is right {percent(model['value'])} of the time (95% range "
        f"{span(model)}). Guessing gives 50%."
    ]
    if lost := view.mated["subject"].n_unique() - model["subjects"]:
        said.append(f"That leaves out {count(lost, 'person', 'people')} without two usable images.")
    if control and net:
        said.append(
            f"With the control it is {percent(control['value'])}. On the same people, the model's "
            f"less the control's is {signed(net['value'])} points (95% range {signed(net['low'])} "
            f"to {signed(net['high'])})."
        )
    said += [
        f"Wrongly picking at most {fpr:.0%} of the others, it picks out {percent(row['value'])} of "
        f"those trained on (95% range {span(row)})."
        for name, fpr in _RATES.items()
        if (row := view.overall(Measure(TPR), name))
    ]
    said.append("A stronger test could do better.")
    return Answer(question, _conclusion(model, net), " ".join(said))


def _conclusion(model: Row, net: Row | None) -> str:
    beats_control = net is not None and net["low"] > 0
    if model["low"] > 0.5:
        if beats_control:
            return "Yes, better than by guessing, and better than with the control."
        return "Yes, better than by guessing, though the photographs may be the reason."
    if model["high"] < 0.5:
        found = "The groups differ the other way: those trained on have images that are less alike."
    else:
        found = "This test did not show that they could, and cannot rule it out."
    return found + " The model does favour them more than the control does." * beats_control
