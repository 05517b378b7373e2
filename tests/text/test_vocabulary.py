from pathlib import Path

import numpy as np
import pytest

from speechpt import UserError
from speechpt.text.decoding import Word, greedy, text_of, words_of_path
from speechpt.text.error_rates import count_errors, error_rates
from speechpt.text.vocabulary import SPECIALS, Vocabulary, from_tokens, read_dictionary


@pytest.mark.parametrize(
    "content",
    [
        b'| 9\n" 2\n\xc3\x89 1\n',
        '|\t9\r\n""""\t2\r\nÉ\t1\r\n\r\n'.encode("utf-16"),
        '\ufeff|  1,009\n" 2.0\nÉ 1'.encode(),
        'Letters of the corpus\n\nletter,count\n|,"1,009",,\n"""",2,,\nÉ,1,,\n,,,\n'.encode(),
        '"|";"9"\n"""";"2"\n"É";"1"\n'.encode(),
    ],
)
def test_a_dictionary_as_people_save_it(content):
    Path("dict").write_bytes(content)
    assert read_dictionary(Path("dict")) == Vocabulary((*SPECIALS, "|", '"', "É"), blank=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A\nB 1", "line 1"),
        ("A 1\nB C 2", "line 2"),
        ("A 1\nA 2", "on line 1"),
        ("<unk> 1", "every"),
        ("", "no"),
    ],
)
def test_a_dictionary_that_would_shift_ids_is_refused(text, message):
    Path("dict").write_text(text)
    with pytest.raises(UserError, match=message):
        read_dictionary(Path("dict"))


def decode(path, vocabulary):
    return text_of(greedy([np.eye(len(vocabulary))[path]], vocabulary))


def test_greedy_decoding_merges_repeats_but_not_across_a_blank():
    vocabulary = Vocabulary(("A", "B", "|", "_"), blank=3)
    best = [2, 0, 0, 3, 0, 2, 3, 2, 1, 1, 3]
    assert words_of_path(best, vocabulary) == [Word("AA", 1, 5), Word("B", 8, 10, spaces=2)]
    assert (decode(best, vocabulary), decode([3, 3], vocabulary), decode([], vocabulary)) == ("AA  B", "", "")
    assert [vocabulary.id_of(x) for x in "AB|_C"] == [0, 1, 2, None, None]


def test_phonemes_stay_apart_and_accents_match_in_either_form():
    phonemes = Vocabulary((*SPECIALS, "aa", "é"))
    assert decode([4, 5, 0, 5], phonemes) == phonemes.join(["aa", "é", "é"]) == "aa é é"
    assert phonemes.id_of("e\u0301") == 5


def test_a_tokenizers_options_become_symbols():
    vocabulary = from_tokens({"A": 0, "#": 1, "[PAD]": 2, "</s>": 4}, 4, 2, "#", lower_case=True)
    assert vocabulary == Vocabulary(("a", "|", "[PAD]", "<unused3>"), blank=2)


def test_error_rates_are_pooled_over_clips():
    counts = count_errors("A CAT SAT", "A BAT") + count_errors("", "UM") + count_errors("É", "E\u0301")
    assert error_rates(counts) == {"wer": 75, "cer": 70}
