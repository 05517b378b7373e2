"""A CTC head's symbols and its blank, read from and written as transformers' tokenizer files."""

from typing import Any

from speechpt.errors import UserError
from speechpt.text.vocabulary import WORD_END, Vocabulary, from_tokens, is_special
from speechpt.util.console import say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_json

PHONEMES = "Wav2Vec2PhonemeCTCTokenizer"
PIECE_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's mark for a space


def tokenizer_settings(folder: Place) -> dict[str, Any]:
    return read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")


def read_vocabulary(folder: Place, size: int, settings: dict[str, Any], language: str | None) -> Vocabulary | None:
    """Read the symbols of a head with `size` outputs. `settings` is the model's config.json."""
    tokenizer = tokenizer_settings(folder)
    file = folder / "vocab.json"
    if ids := read_json(file):
        ids = _vocab_json_ids(folder, ids, tokenizer, language or tokenizer.get("target_lang"))
        word_end = _token(tokenizer.get("word_delimiter_token") or WORD_END)
    else:
        file = folder / "tokenizer.json"
        ids = _tokenizer_json_ids(file)
        word_end = space_in(ids, str(file))
    if not ids:
        return None
    beyond = [token for token, index in ids.items() if index >= size and not is_special(token) and token != WORD_END]
    if beyond or len(set(ids.values())) < size:
        say(f"Warning: {file} names {len(ids)} symbols, but the model has {size}. Check that it is the model's own.")
    spaced: bool | None = PHONEMES in (tokenizer.get("tokenizer_class"), settings.get("tokenizer_class"))
    if not spaced and "speechpt_identity_projection" in settings:  # in format 1, our folders did not name phonemes
        spaced = tokenizer.get("speechpt_spaced_symbols")
    blank = _blank(folder, ids, size, settings, _token(tokenizer.get("pad_token") or "<pad>"))
    return from_tokens(ids, size, blank, word_end, bool(tokenizer.get("do_lower_case")), spaced)


def space_in(ids: dict[str, int], source: str) -> str:
    """Return the token that stands for a space. Refuse pieces of words, which carry their own."""
    if piece := next((token for token in ids if len(token) > 1 and token.startswith(PIECE_SPACE)), None):
        raise UserError(f"{source} has pieces of words, such as {piece!r}. speechpt needs a model of letters.")
    return next((token for token in (" ", PIECE_SPACE) if token in ids), WORD_END)


def _vocab_json_ids(folder: Place, ids: dict[str, Any], tokenizer: dict[str, Any], language: Any) -> dict[str, int]:
    if isinstance(of_language := ids.get(str(language)), dict):
        ids = of_language
    if not all(type(index) is int for index in ids.values()):
        raise UserError(
            f"{folder / 'vocab.json'} does not give each symbol a whole number. Correct it; if it holds several "
            "languages, name one of them with --language or model.language."
        )
    described = tokenizer.get("added_tokens_decoder") or {}
    added = read_json(folder / "added_tokens.json") | {_token(token): int(id_) for id_, token in described.items()}
    return ids | {token: index for token, index in added.items() if token not in ids and index not in ids.values()}


def _tokenizer_json_ids(file: Place) -> dict[str, int]:
    content = read_json(file)
    try:
        tokens = content["model"]["vocab"] if content else {}
        if isinstance(tokens, list):  # a unigram model lists each piece with its score
            tokens = {piece: index for index, (piece, _) in enumerate(tokens)}
        return tokens | {token["content"]: token["id"] for token in content.get("added_tokens") or []}
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{file} does not list its symbols under model.vocab. Fetch it again.") from None


def _blank(folder: Place, ids: dict[str, int], size: int, settings: dict[str, Any], pad_token: str) -> int:
    """Return the blank's id. transformers trains with config.json's pad token, and decodes with the tokenizer's."""
    is_named = "blank_token_id" in settings or settings.get("model_type") == "omniasr_ctc"
    key = "blank_token_id" if is_named else "pad_token_id"
    blank = settings.get(key, 0)
    file = folder / "config.json"
    if type(blank) is not int or not 0 <= blank < size:
        raise UserError(f"{file}: {key}={blank} must be the CTC blank's id, below {size}.")
    if is_named:
        return blank
    advice = "If that is wrong, add the right id to that file as blank_token_id."
    if (ids.get("<s>"), ids.get("<pad>"), blank) == (0, 1, 1):
        say(f"{file} has pad_token_id=1, but the symbols are in fairseq's order, so the blank is id 0. {advice}")
        return 0
    named = next((token for token, index in ids.items() if index == blank), pad_token)
    if named != pad_token and not is_special(named) and ids.get(pad_token, size) < size:
        say(f"Warning: {file} has pad_token_id={blank}, which is {named!r}. Taking {pad_token} as the blank. {advice}")
        return ids[pad_token]
    return blank


def _token(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def wav2vec2_files(vocabulary: Vocabulary, language: str | None) -> dict[str, dict[str, Any]]:
    """Return the files of wav2vec 2.0's tokenizer, by name. With a `language`, they are laid out as MMS's."""
    blank = vocabulary.symbols[vocabulary.blank]
    settings: dict[str, Any] = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": "Wav2Vec2Processor",
        "pad_token": blank,
        # A special token that the vocabulary lacks would be added to it, with an id that the head does not have.
        "bos_token": "<s>" if "<s>" in vocabulary.ids else None,
        "eos_token": "</s>" if "</s>" in vocabulary.ids else None,
        "unk_token": "<unk>" if vocabulary.unknown is None else vocabulary.symbols[vocabulary.unknown],
        "word_delimiter_token": WORD_END,
        "do_lower_case": False,
        "clean_up_tokenization_spaces": False,
        "speechpt_spaced_symbols": vocabulary.symbols_are_words,
    }
    if vocabulary.symbols_are_words:
        word_end = WORD_END if WORD_END in vocabulary.ids else None
        settings |= {"tokenizer_class": PHONEMES, "do_phonemize": False, "word_delimiter_token": word_end}
    elif language:
        return {"vocab.json": {language: vocabulary.ids}, "tokenizer_config.json": settings | {"target_lang": language}}
    return {"vocab.json": vocabulary.ids, "tokenizer_config.json": settings}


def omnilingual_files(vocabulary: Vocabulary) -> dict[str, dict[str, Any]]:
    """Return the files of Omnilingual's tokenizer, by name: letters, with a space for `|`."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    unknown = None if vocabulary.unknown is None else vocabulary.symbols[vocabulary.unknown]
    ids = {" " if symbol == WORD_END else symbol: index for symbol, index in vocabulary.ids.items()}
    tokenizer: dict[str, Any] = {
        "version": "1.0",
        "added_tokens": [{"id": x, "content": vocabulary.symbols[x], **flags} for x in sorted(vocabulary.silent)],
        "decoder": None if vocabulary.symbols_are_words else {"type": "Fuse"},  # without one, spaces join the symbols
        "model": {"type": "BPE", "vocab": ids, "merges": [], "unk_token": unknown},
    }
    settings = {
        "tokenizer_class": "ParakeetTokenizer",
        "processor_class": "OmniASRCTCProcessor",
        "pad_token": vocabulary.symbols[vocabulary.ids.get("<pad>", vocabulary.blank)],
        "unk_token": unknown,
        "clean_up_tokenization_spaces": False,
        "speechpt_spaced_symbols": vocabulary.symbols_are_words,
    }
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": settings}


def javascript_tokenizer(vocabulary: Vocabulary, language: str | None) -> dict[str, Any]:
    """Return the `tokenizer.json` that transformers.js needs beside `wav2vec2_files`.

    It marks no symbol as special: those are removed before repeats are merged, so double letters would be lost.
    """
    ids = {f" {x}" if vocabulary.symbols_are_words else x: index for x, index in vocabulary.ids.items()}
    blank = next(symbol for symbol, index in ids.items() if index == vocabulary.blank)
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": None,
        "post_processor": None,
        "decoder": {"type": "CTC", "pad_token": blank, "word_delimiter_token": WORD_END, "cleanup": True},
        "model": {"vocab": {language: ids} if language and not vocabulary.symbols_are_words else ids},
    }
