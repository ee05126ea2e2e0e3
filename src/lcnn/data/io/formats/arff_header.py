"""The tokens and the attribute declarations of Weka's ARFF format."""

import datetime
import re
from dataclasses import dataclass
from typing import Literal

from lcnn.common.formatting import quote_value

# A quoted string, a comment, punctuation, a word or an unclosed quote. A word may end in % where
# a comment is implausible, as in {10%,20%}.
_TOKEN_PATTERN = re.compile(
    r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|%.*|[{},]"""
    r"""|[^\s,{}%'"][^\s,{}%]*+(?:%(?=[,}]|\s*$))?|['"]"""
)
_ESCAPE_PATTERN = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|u[0-9a-fA-F]{4}|.)")
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
# A run of one pattern letter, quoted text or any other character of a Java SimpleDateFormat.
_DATE_FIELD_PATTERN = re.compile(r"([A-Za-z])\1*|'[^']*'|.", re.DOTALL)
# A field, or its letter if the length is irrelevant -> strptime's directive.
_DATE_DIRECTIVES = {
    **{"yy": "%y", "y": "%Y", "YY": "%y", "Y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m"},
    **{"d": "%d", "D": "%j", "EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "a": "%p"},
    **{"m": "%M", "s": "%S", "S": "%f", "Z": "%z", "X": "%z", "z": "%Z"},
}


class ArffSyntaxError(Exception):
    """A line violates the format. The message completes a sentence that starts with the line."""


@dataclass(frozen=True)
class Attribute:
    """A declared column. `date_format` is a Java SimpleDateFormat, or None for ISO 8601."""

    name: str
    kind: Literal["numeric", "nominal", "string", "date"]
    categories: tuple[str, ...] = ()
    date_format: str | None = None


def split_tokens(line: str) -> list[str]:
    """Return the tokens of `line` before any comment. A quoted token keeps its quotes."""
    tokens = _TOKEN_PATTERN.findall(line)
    if tokens and tokens[-1].startswith("%"):
        tokens.pop()
    if "'" in tokens or '"' in tokens:
        raise ArffSyntaxError("opens a quote that is not closed")
    return tokens


def split_fields(tokens: list[str]) -> list[str]:
    """Return the values between commas. Unquoted words of one value are joined by a space."""
    fields: list[list[str]] = [[]]
    for token in tokens:
        if token == ",":
            fields.append([])
        else:
            fields[-1].append(unquote_token(token))
    return [" ".join(words) for words in fields]


def unquote_token(token: str) -> str:
    """Remove the quotes of `token`, if it has any, and resolve its backslash escapes."""
    if token[0] not in "'\"":
        return token
    return _ESCAPE_PATTERN.sub(_resolve_escape, token[1:-1])


def parse_attribute(tokens: list[str]) -> Attribute:
    """Parse the tokens that follow `@attribute`."""
    if len(tokens) < 2:
        raise ArffSyntaxError("declares an attribute without a name or a type")
    name, type_name, arguments = unquote_token(tokens[0]), tokens[1].lower(), tokens[2:]
    match type_name.partition("[")[0]:  # KEEL's dialect appends a range.
        case "numeric" | "real" | "integer":
            return Attribute(name, "numeric")
        case "string":
            return Attribute(name, "string")
        case "date":
            date_format = " ".join(map(unquote_token, arguments))
            translate_date_format(date_format)  # Reports an unsupported field on this line.
            return Attribute(name, "date", date_format=date_format or None)
        case "{" if arguments[-1:] == ["}"]:
            # Commas or whitespace separate the values, but many files leave "low risk" unquoted.
            words = [unquote_token(token) for token in arguments[:-1] if token != ","]
            values = split_fields(arguments[:-1]) if "," in arguments else words
            return Attribute(name, "nominal", tuple(dict.fromkeys([*values, *words])))
    raise ArffSyntaxError(
        f"declares {quote_value(name)} with the type {quote_value(' '.join(tokens[1:]))}, which is "
        "not numeric, real, integer, string, date or a list in braces"
    )


def translate_date_format(java_format: str) -> str:
    """Return the strptime format that corresponds to a Java SimpleDateFormat."""
    directives = []
    for match in _DATE_FIELD_PATTERN.finditer(java_format):
        field, letter = match[0], match[1]
        if letter is None:
            directives.append((field.strip("'") or "'").replace("%", "%%"))
            continue
        directive = _DATE_DIRECTIVES.get(field[:4], _DATE_DIRECTIVES.get(letter))
        if directive is None or directive in directives:
            raise ArffSyntaxError(
                f"has the unsupported or repeated field {field!r} in the date format "
                f"{quote_value(java_format)}"
            )
        directives.append(directive)
    return "".join(directives)


def parse_date(text: str, strptime_format: str) -> datetime.datetime:
    """Parse `text`, as ISO 8601 if the format is empty. An offset is converted to UTC."""
    if not strptime_format:
        timestamp = datetime.datetime.fromisoformat(text)
    elif "%y" in strptime_format.lower():
        timestamp = datetime.datetime.strptime(text, strptime_format)
    else:  # Java's default year, where Python's is 1900.
        timestamp = datetime.datetime.strptime(f"1970 {text}", f"%Y {strptime_format}")
    return (timestamp - (timestamp.utcoffset() or datetime.timedelta())).replace(tzinfo=None)


def _resolve_escape(match: re.Match[str]) -> str:
    escape = match[1]
    if escape[0] in "01234567":
        return chr(int(escape, 8))
    if len(escape) > 1:
        code_point = int(escape[1:], 16)
        return match[0] if 0xD800 <= code_point <= 0xDFFF else chr(code_point)
    return _ESCAPED_CHARACTERS.get(escape, escape)
