"""The header that travels with a task."""

import re
from typing import Final

TRACEPARENT: Final = "traceparent"

# W3C Trace Context. Versions after 00 may append fields.
_FORMAT: Final = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(?:-[!-~]{1,200})?")


def is_traceparent(value: bytes) -> bool:
    return _FORMAT.fullmatch(value) is not None
