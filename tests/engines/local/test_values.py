"""What a draft takes from the prompt for the values of a record."""

import pytest

from stopwhen.engines.local.values import Values

PROMPT = (
    b"Give the name, rooms, rent and frost. Ida Lund (58) has 3 rooms; Rent: 950.50, frost: -4."
)


@pytest.mark.parametrize(
    ("written", "number"),
    [
        (b'{"rooms": ', b"3"),
        (b'{"number_of_rooms":', b"3"),
        (b'{"RENT": ', b"950.50"),
        (b"frost: ", b"-4"),
        (b'{"age": ', None),
        (b'{"room": ', None),
        (b'{"rooms": "', None),
        (b'{"rooms', None),
    ],
)
def test_a_number_is_taken_from_beside_its_key(written, number):
    assert Values(PROMPT).number(written) == number


@pytest.mark.parametrize(
    ("prompt", "number"),
    [(b"Age: 47 Weight: 80", b"80"), (b"a -4 weight.", b"-4"), (b"a 1,200 weight.", None)],
)
def test_a_number_is_taken_whole_and_from_the_right_side(prompt, number):
    assert Values(prompt).number(b'"weight": ') == number


def test_a_number_straight_after_a_value_is_taken_once_in_each_draft():
    values = Values(PROMPT)
    assert values.rest(b'{"name": "Id') == (b"a Lund", b'",')
    for _ in range(2):
        assert [values.number(b'", "age": ') for _ in range(2)] == [b"58", None]
        values.begin_draft()


def test_the_next_value_is_looked_for_after_a_number():
    values = Values(b"Lopez, 26, of Lima")
    values.rest(b'"Lo')
    values.number(b'"age": ')
    assert values.rest(b'"city": "L') == (b"ima", b'",')
