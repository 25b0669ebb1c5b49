"""Passages begin with their headings, fit the model, and lose no word."""

import re
from pathlib import Path

import pytest
from oracle import WordEncoder

from tachiomdb.ingest.files import read_sections
from tachiomdb.ingest.splitting import Splitter

pytest.importorskip("semantic_text_splitter")


def passages(markdown, encoder=None):
    splitter = Splitter(encoder or WordEncoder())
    sections = read_sections(Path("a.md"), markdown.encode())
    return [text for section in sections for _, text in splitter.passages(section)]


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("x\n# A\n## B\ny\n## C\nz\n# D\nw", ["x", "A\nB\n\ny", "A\nC\n\nz", "D\n\nw"]),
        ("# A\n## B\n## C\nx\n### D\ny", ["A\nB\nC\n\nx", "A\nC\nD\n\ny"]),
        ("# A\nx\n# B", ["A\n\nx\n\nB"]),
        ("# A\n# B", ["A\nB"]),
        ("# A\n", []),
        ("# 1 2 3 4 5 6 7 8 9\nx\n## B\ny", ["1 2 3 4 5 6 7 8 9\nx", "B\n\ny"]),
    ],
)
def test_a_heading_goes_with_text(markdown, expected):
    assert passages(markdown) == expected


@pytest.mark.parametrize("gap", [" ", ". ", "\n", "\n\n"])
def test_every_passage_fits_with_its_headings_and_no_word_is_lost(gap):
    words, encoder = [f"w{number}" for number in range(1000)], WordEncoder()
    found = passages("# Long text\n" + gap.join(words))
    assert all(text.startswith("Long text\n\n") for text in found)
    assert all(len(encoder.tokenize(text, False)) <= encoder.document_length for text in found)
    assert re.findall(r"w\d+", " ".join(found)) == words


@pytest.mark.parametrize("unit", ["word ", "x", "a,", "\n", "# h\n", "# h\nx\n"])
def test_the_work_of_splitting_grows_with_the_text_alone(unit):
    class Counting(WordEncoder):
        characters = 0

        def tokenize(self, text, is_query):
            self.characters += len(text)
            return super().tokenize(text, is_query)

    small, large = Counting(), Counting()
    passages(unit * 1000 + "end", small)
    passages(unit * 10000 + "end", large)
    assert large.characters < 14 * small.characters
