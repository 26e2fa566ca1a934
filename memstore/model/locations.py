"""Telling a store's URL from a path."""

import os
import re

# `Path` leaves one slash of a URL's two. The second form is libpq's list of keywords.
_URL = re.compile(r"\s*[A-Za-z][\w+.-]+:/|.*\bpassword=")


def is_url(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and bool(_URL.match(os.fsdecode(value)))
