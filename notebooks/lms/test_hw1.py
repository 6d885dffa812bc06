"""The tests of a small homework. The fixture `notebook` has the names that the student's notebook defines."""

import pytest

from ares_kernel import code_rules


@pytest.mark.parametrize(("values", "expected"), [([1, 2, 3], 2), ([0.1, 0.2], 0.15)])
def test_mean(notebook, values, expected):
    assert notebook.mean(values) == pytest.approx(expected)


def test_mean_of_nothing(notebook):
    with pytest.raises(ValueError):
        notebook.mean([])


@pytest.mark.points(2)
def test_warmest_day(notebook):
    assert notebook.warmest == "Thursday"


@pytest.mark.points(2)
def test_largest_without_max(notebook):
    with code_rules(forbid=["max", "sorted"]):
        assert notebook.largest([3, 9, 4]) == 9


@pytest.mark.hidden
@pytest.mark.points(3)
def test_largest_of_negative_numbers(notebook):
    assert notebook.largest([-7, -2, -5]) == -2
