"""From attributes to groups, as in the NPL study's sections 4 and 9.2.2."""

import polars as pl

from faceaudit.core.grouping import labels_of
from faceaudit.core.option_groups import GroupOptions


def people(factor, values):
    return pl.DataFrame({"subject": map(str, range(len(values))), factor: map(str, values)})


def test_age_bands_are_round_thirds_of_the_fillers():
    tested, fillers = people("age", [15, 23, 24, 27, 28, 70]), people("age", range(20, 32))
    labels, _ = labels_of("age", tested, [fillers], GroupOptions())
    assert [labels[age] for age in tested["age"]] == [
        *["under 25"] * 3,
        *["25 to 29"] * 2,
        "30 and over",
    ]


def test_heights_in_mixed_units_fall_in_thirds():
    heights = [150, "1.52", "5'1\"", 156, "160 cm", "1,62 m", 164, "5 ft 5", 170, 172, 180, "6'"]
    labels, _ = labels_of("height", people("height", heights), [], GroupOptions())
    assert [labels[str(height)] for height in heights] == [
        *["under 160"] * 4,
        *["160 to 169"] * 4,
        *["170 and over"] * 4,
    ]


def test_a_fitzpatrick_type_is_one_group_however_it_is_written():
    tested = people("skin_tone", [1, 2, "II", "Type ii", "VI", 6])
    labels, _ = labels_of("skin_tone", tested, [], GroupOptions())
    assert [labels[value] for value in tested["skin_tone"]] == ["1", "2", "2", "2", "6", "6"]


def test_codes_map_to_groups_and_the_rest_stand_alone():
    options = GroupOptions(groups={"ethnicity": {"Asian": ["A1", "A2"]}})
    labels, notes = labels_of("ethnicity", people("ethnicity", ["a1", "A2", "O9"]), [], options)
    assert labels == {"a1": "Asian", "A2": "Asian", "O9": "O9"}
    assert len(notes) == 1
