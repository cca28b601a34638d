"""The filter that keeps a teacher's reply only if it is a bare list of numbers."""

import re

_NUMBER = re.compile("[0-9]+")


def reject_reasons(text: str, max_count: int = 10, max_value: int = 999) -> list[str]:
    """Why a reply is dropped: `format`, or `too_many` and `too_large`. Empty for a kept reply.

    One final full stop is ignored, then one enclosing [] or (). What is left must be ASCII
    numbers joined by one and the same separator: white space, or a comma or semicolon with any
    white space around it. Nothing is trimmed.
    """
    body = text.removesuffix(".")
    if body[:1] + body[-1:] in ("[]", "()"):
        body = body[1:-1]
    numbers, gaps = _NUMBER.findall(body), _NUMBER.split(body)
    separators = {gap.strip() for gap in gaps[1:-1]}
    if (
        not numbers
        or gaps[0]
        or gaps[-1]
        or len(set(gaps[1:-1])) > 1
        or separators - {"", ",", ";"}
    ):
        return ["format"]
    # Compared as text, since int() refuses a number of thousands of digits.
    limit = str(max_value)
    digits = [number.lstrip("0") for number in numbers]
    faults = {
        "too_many": len(numbers) > max_count,
        "too_large": any((len(number), number) > (len(limit), limit) for number in digits),
    }
    return [reason for reason, found in faults.items() if found]
