"""One spelling for a word, whatever its case, accents and ligatures."""

import unicodedata

import regex

# Marks are accents on these scripts, and may be left out. On others, such as Thai, they spell.
_OPTIONAL = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+"
    r"|[\N{COMBINING ACUTE ACCENT}\N{COMBINING DIAERESIS}\N{ARABIC TATWEEL}]"
    r"|\p{Default_Ignorable_Code_Point}"
)
# Unicode does not take these letters apart, but people type them so.
_PLAIN_LETTERS = str.maketrans(
    {"æ": "ae", "œ": "oe", "þ": "th", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i"}
)


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    apart = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", _OPTIONAL.sub("", apart)).translate(_PLAIN_LETTERS)
