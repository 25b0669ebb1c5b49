"""One spelling for a word, whatever its case, accents and ligatures."""

import unicodedata

import regex

# Marks are accents on these scripts, and may be left out. On others, such as Thai, they spell.
_OPTIONAL = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+"
    r"|[\N{COMBINING ACUTE ACCENT}\N{COMBINING DIAERESIS}\N{ARABIC TATWEEL}]"
    r"|\p{Default_Ignorable_Code_Point}"
)
_MARK = r"[\p{M}\p{Grapheme_Extend}]"
_MOST_MARKS = 30  # on one letter: normalising more would take quadratic time
_SURPLUS_MARKS = regex.compile(rf"{_MARK}{{{_MOST_MARKS}}}\K{_MARK}+")
# Unicode does not take these letters apart, but people type them so.
_PLAIN_LETTERS = str.maketrans(
    {"æ": "ae", "œ": "oe", "þ": "th", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i"}
)


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    if len(text) > _MOST_MARKS:
        text = _SURPLUS_MARKS.sub("", text)
    apart = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", _OPTIONAL.sub("", apart)).translate(_PLAIN_LETTERS)
