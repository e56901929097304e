"""Comparison of the names that users give to bands, classes, samples and columns."""

import unicodedata
from collections.abc import Sequence

MAX_LISTED_NAME_COUNT = 12


def normalize_name(name: object) -> str:
    """Return the key by which `name` is compared.

    It is independent of letter case, Unicode form, spacing, and invisible characters such as a soft hyphen.
    """
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", str(name)).casefold())
    if not text.isascii():
        text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return " ".join(text.split())


def format_names(names: Sequence[object]) -> str:
    """Return the first `MAX_LISTED_NAME_COUNT` of `names` as a list in one line, for a message."""
    text = ", ".join(" ".join(str(name).split()) for name in names[:MAX_LISTED_NAME_COUNT])
    return f"{text} and others" if len(names) > MAX_LISTED_NAME_COUNT else text
