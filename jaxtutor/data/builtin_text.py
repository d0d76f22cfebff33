"""Builds the text of `TextData.builtin` from the language reference that comes with Python."""

import re
import string
import unicodedata

ALPHABET = "".join(sorted(string.ascii_letters + string.digits + string.punctuation + " \n"))
"""The 96 characters that the built-in text is written in."""

_TO_PLAIN_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")


def language_reference() -> str:
    """Returns Python's language reference, with only the characters of `ALPHABET`."""
    from pydoc_data.topics import topics

    text = "\n\n".join(topics[name] for name in sorted(topics))
    text = text.translate(_TO_PLAIN_PUNCTUATION)
    text = unicodedata.normalize("NFKD", text)  # separates accents, so that their letters are kept
    text = re.sub(f"[^{re.escape(ALPHABET)}]", "", text)

    paragraphs = [paragraph.strip("\n") for paragraph in text.split("\n\n") if paragraph.strip()]
    # Topics repeat whole sections. A repeated paragraph could be both trained on and held out.
    distinct = dict.fromkeys(paragraphs)
    return "\n\n".join(distinct)
