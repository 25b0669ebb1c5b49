"""From documents' entries to a lexicon's lists."""

from tachiomdb.kernels.arrays import I64_1D, I64_2D, U8_1D, U32_1D
from tachiomdb.kernels.jit.compiler import loop
from tachiomdb.kernels.layout import LOW_HALF
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import natural
from tachiomdb.kernels.word_layout import DOCUMENT_SHIFT, FORM_SHIFT, KEY_BITS, MOST_COUNTED

_KEY_MASK = (1 << KEY_BITS) - 1


@loop
def number_terms(entries: I64_1D, table: U32_1D, keys: I64_1D, numbered: U32_1D) -> int:
    """Copy entries [n] to numbered [n], with each key's place in keys [*] in place of the key.

    Returns how many keys there are, or -1 if too many. table [a power of two] starts as zeros.
    """
    count, mask = int64(0), len(table) - 1
    for i in range(len(entries)):
        key = entries[i] >> 1 & _KEY_MASK
        slot = key & mask
        while table[natural(slot)] and keys[natural(table[natural(slot)] - 1)] != key:
            slot = slot + 1 & mask
        if not table[natural(slot)]:
            if count == len(keys):
                return int64(-1)
            keys[count], table[natural(slot)], count = key, count + 1, count + 1
        numbered[i] = table[natural(slot)] - 1 << 1 | entries[i] & 1
    return count


@loop
def sort_entries(entries: U32_1D, texts: I64_2D, places: I64_1D, occurrences: I64_1D) -> None:
    """Put each of entries [n] in occurrences [n], as document << 32 | position.

    texts [documents, 3] has each one's number and count of entries, and gets its length in words.
    places [terms] is where each term's occurrences start, and is left where they end.
    """
    at = 0
    for text in range(len(texts)):
        words = 0
        for _ in range(texts[text, 1]):
            entry = int64(entries[natural(at)])
            term, words, at = natural(entry >> 1), words + (entry & 1), at + 1
            occurrences[natural(places[term])] = texts[text, 0] << 32 | words - 1
            places[term] += 1
        texts[text, 2] = words


@loop
def pack_lists(
    occurrences: I64_1D, terms: I64_2D, postings: U32_1D, positions: U8_1D, large_counts: I64_1D
) -> int:
    """Fill the last three from sorted occurrences [n]; return how many large counts there are.

    The second column of terms [terms + 1, 2] has where each one's occurrences end, and gets where
    its lists start.
    """
    at, posting, byte, large = int64(0), int64(0), int64(0), int64(0)
    for term in range(len(terms)):
        end, terms[term, 1] = terms[term, 1], byte << 32 | posting
        while at < end:
            first, document = at, occurrences[natural(at)] >> 32
            while at < end and occurrences[natural(at)] >> 32 == document:
                at += 1
            count, last = at - first, occurrences[natural(at - 1)] & LOW_HALF
            form, stated = 0, last
            if count > 1 or last > MOST_COUNTED:
                form, stated = 1 + (last > 0xFF) + (last > 0xFFFF), min(count, MOST_COUNTED)
                for own in range(first, at):
                    for shift in range(0, 4 << form, 8):
                        positions[natural(byte)] = occurrences[natural(own)] >> shift & 0xFF
                        byte += 1
                if count >= MOST_COUNTED:
                    large_counts[large] = posting << 32 | count
                    large += 1
            postings[natural(posting)] = document << DOCUMENT_SHIFT | form << FORM_SHIFT | stated
            posting += 1
    return large
