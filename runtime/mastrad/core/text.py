"""Measures and splits text in any script, whether or not spaces separate its words."""

import itertools
import re
import unicodedata

BYTES_PER_TOKEN = 4

_SAMPLE = 20_000  # characters
_HAN = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KANA = "\u3041-\u309f\u30a1-\u30fa\u30fc-\u30ff"
_HANGUL = "\uac00-\ud7a3"
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
_UNSPACED = f"[{_HAN}{_KANA}{_SOUTHEAST_ASIAN}]+|([{_HANGUL}])+"


def estimate_tokens(text: str) -> int:
    """Counts four bytes to a token, but a whole token for a character such as a Chinese one."""
    if text.isascii():
        return len(text) // BYTES_PER_TOKEN
    sample = text[:: len(text) // _SAMPLE + 1]
    size, narrow = len(sample.encode(errors="replace")), len(sample.encode("ascii", "ignore"))
    past_two_bytes = size + narrow - 2 * len(sample)
    return (size + past_two_bytes) * len(text) // len(sample) // BYTES_PER_TOKEN


def normalize(text: str) -> str:
    """Gives full-width, half-width and decomposed characters their usual form."""
    return unicodedata.normalize("NFKC", text)


def search_terms(text: str) -> str:
    """Rewrites text for a search that goes by words between spaces.

    A script whose words run together becomes its overlapping pairs of letters, and those single
    letters that may be words: each Chinese character, and the first syllable of a Korean word.
    """
    return text if text.isascii() else re.sub(_UNSPACED, _pairs, normalize(text))


def _pairs(run: re.Match[str]) -> str:
    letters = "".join(filter(str.isalnum, run[0]))  # the index would split a word at a mark
    singles = letters[:1] if run[1] or len(letters) == 1 else re.findall(f"[{_HAN}]", letters)
    return " ".join(["", *singles, *map("".join, itertools.pairwise(letters)), ""])
