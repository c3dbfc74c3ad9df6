"""Numbers as spreadsheets show them. A `ValueError` names the cause and the remedy."""

import re
import unicodedata
from decimal import Decimal
from typing import Final

from dueline_agents.importing.entries import quoted

_CHARS_MAX: Final = 40
_PLAIN: Final = re.compile(r"-?[0-9]{1,18}")
_NUMBER: Final = re.compile(
    r"(?P<whole>[+-]?(?:[1-9]\d{0,2}(?P<mark>[,. '])\d{3}(?:(?P=mark)\d{3})*|\d*))(?:(?P<point>[.,])(?P<rest>\d+))?",
    re.ASCII,
)
_SCIENTIFIC: Final = re.compile(r"[+-]?\d(?:[.,](?P<rest>\d+))?[Ee](?P<power>[+-]?\d{1,2})", re.ASCII)
_TYPOGRAPHY: Final = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'")


def read_number(text: str, decimal_comma: bool) -> int | float:
    """An `int` if it is whole. `decimal_comma` decides only `1,000` and `1.000`, since other spellings are clear."""
    if _PLAIN.fullmatch(text):
        return int(text)
    spelled = unicodedata.normalize("NFKC", text.strip()).translate(_TYPOGRAPHY)
    if len(spelled) > _CHARS_MAX:
        raise ValueError(f"{quoted(text)} is too long for a number")
    if match := _SCIENTIFIC.fullmatch(spelled):
        if int(match["power"]) > len(match["rest"] or ""):
            raise ValueError(f"{quoted(text)} may have lost digits; format the column to show them all")
        return _plain(Decimal(spelled.replace(",", ".")))
    match = _NUMBER.fullmatch(spelled)
    if not match or not spelled[-1:].isdigit() or (match["mark"] and match["mark"] == match["point"]):
        raise ValueError(f"{quoted(text)} is not a number")
    whole, mark, rest = match.group("whole", "mark", "rest")
    if mark and rest is None and whole.count(mark) == 1:
        if mark == "." and not decimal_comma:
            raise ValueError(
                f"{quoted(text)} may be {whole.replace('.', '')} or {float(whole):g}; "
                "write one of those, or give --decimal-comma if points part the thousands"
            )
        if mark == "," and decimal_comma:
            whole, rest = whole.split(",")
    return _plain(Decimal(f"{whole.replace(mark, '') if mark else whole}.{rest or 0}"))


def _plain(number: Decimal) -> int | float:
    return int(number) if number == int(number) else float(number)
