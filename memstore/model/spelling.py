"""One spelling for a text, whatever its letter case, accents and Unicode form."""

import re
import unicodedata

# Accents, Hebrew and Arabic points, and hints for layout. The marks of Indic scripts and Thai spell the word, and stay.
_OPTIONAL_MARKS = re.compile(
    "[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\u1ab0-\u1aff\u1dc0-\u1dff\u200d\u2060\ufe00-\ufe0f]"
)


def folded(text: str) -> str:
    return unmarked(text).casefold().replace("ı", "i")


def unmarked(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text)))
