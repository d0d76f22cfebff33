"""Makes the short hashes that name the files of a grading folder."""

import hashlib
import json


def short_hash(*parts: object) -> str:
    """Returns 16 hexadecimal digits that depend on these values, which must be fit for JSON."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
