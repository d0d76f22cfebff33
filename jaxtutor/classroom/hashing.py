"""Makes the short hashes that name the files and rows of a grading folder."""

import hashlib
import json


def short_hash(*parts: object) -> str:
    """Returns a hash of the values as 16 hexadecimal digits. The values must be valid in JSON."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
