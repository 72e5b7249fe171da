"""Escaping of untrusted text for a terminal or a figure."""

import re

# Control characters, line separators, bidirectional overrides, noncharacters, and the surrogates that stand for the
# undecodable bytes of a file name.
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

# A quoted name, which is skipped, or a count and a noun that ends in "(s)".
_OPTIONAL_PLURAL = r"""(?<!\w)'[^']*'|"[^"]*"|(?P<count>\d[\d,]*) (?P<noun>[a-z -]+?)\(s\)"""


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with each character that a terminal would interpret replaced by its escape."""
    return _UNSAFE_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def pluralize(text: str) -> str:
    """Turn "1 row(s), 2 input(s)" into "1 row, 2 inputs", except inside quotes."""

    def replace_match(match: re.Match[str]) -> str:
        if match["count"] is None:
            return match[0]
        return f"{match['count']} {match['noun']}{'' if match['count'] == '1' else 's'}"

    return re.sub(_OPTIONAL_PLURAL, replace_match, text)
