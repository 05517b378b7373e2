"""What programs and transcribers' codes leave in a text."""

import pytest

from speechpt.text.normalise import normalise, normalise_words


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([r"one\ntwo\r\n", r"caf\u00e9\tnoir"], ["one two", "café noir"]),
        ([r"b'caf\xc3\xa9 noir\n'", 'b"it\'s out"'], ["café noir", "it's out"]),
        (["da's nie*d waar ggg", "ge*a gezien cool*v."], ["da's nie waar", "ge gezien cool"]),
        (["b'kollox tista'", "iva", "le"], ["b'kollox tista'", "iva", "le"]),
        ([r"ar\na r\a J\i"], ["ar na r a j i"]),
        (["eine*n Lehrer*in"], ["eine n lehrer in"]),
    ],
)
def test_escapes_and_marks_are_judged_by_all_the_lines(texts, expected):
    assert normalise(texts)[0] == expected
    assert [" ".join(form for _, form in line if form) for line in normalise_words(texts)] == expected
