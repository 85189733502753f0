"""Hiding secrets.

`Masker` finds them in JSON by their names, as Django's error reports do in settings. `Secrets`
then hides the values that it found in any other text, such as output and tracebacks.
"""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from django.conf import settings
from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

from .text import UNSTORABLE, escape

STARS = "*" * 20

# Words in which Django's filter finds API, AUTH, KEY or PASS, though they are no secrets.
_PLAIN_WORDS = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:(?:co)?author(?:s|ed|ity|ship)?|keywords?"
    r"|keyboards?|(?:mon|don|tur|hoc)keys?|passengers?|passed|compass|bypass|capitals?|rapid"
    r"|therapists?|scraping|shaping)(?:(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
)
_ALSO_SECRET = re.compile(r"cookie|credential|jwt|pwd", re.IGNORECASE)
_FLAG = re.compile(r"--?[\w.-]{1,64}")
_WHOLE_ARGUMENT = re.compile(r"--?([\w.-]{1,64})=")
_URL_PASSWORD = re.compile(
    r"(://[^\s/:@]{0,256}:)(?![0-9]+[/\"'])\S{1,256}(?=@)|(https?://)[^\s/:@]{1,256}(?=@)"
)
_URL_PARAMETER = re.compile(r"([?&]([\w.%\[\]-]{1,64})=)[^\s&\"']+")
# After "Bearer", a word counts only if it has a digit or is very long, so that prose is spared.
_TOKEN = re.compile(
    r"(?i:(bearer )(?=[\w.~+/-]{20}|[a-z._~+/-]{0,20}[0-9])"
    r"|(authorization\W{1,5}(?:basic|bearer|token) ))[\w.~+/=-]{6,}"
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
)
_MAY_BE_CREDENTIAL = re.compile(r"://|[?&]|eyJ|earer|EARER|uthorization|UTHORIZATION")
# What `clip`, `Output` and `reprlib` leave where they have cut text.
_CUT = re.compile(
    r"( \[\.\.\.\] |\n\[\.\.\. [0-9,]+ bytes omitted \.\.\.\]\n|(?<=[^\s.])\.\.\.(?=[^\s.]))"
)
_SHORTEST_SECRET = 6  # A shorter value, such as 1000 or "name", also occurs in ordinary text.
_SHORTEST_PART = 4
_LONGEST_ENCODED = 10_000
# How libraries write a value in their messages. Two are often combined, as in a URL's repr.
_ENCODINGS: list[Callable[[str], str]] = [
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'{text}"')[1:-2],  # Beside a double quote, repr escapes single ones.
    lambda text: repr(text.encode())[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: text.replace("'", "'\"'\"'"),  # shlex
    lambda text: quote(text, safe="!#$%&'()*+,/:;=?@[]~"),  # requests
    lambda text: quote(text, safe=""),
    quote,
    quote_plus,
    html.escape,
]
# A name, and then its value: as a header, in a query string or an assignment, and after a flag.
_NAMED_VALUES = [
    (
        re.compile(rf"(?<![\w.-]){name}"),
        re.compile(rf""" "[^"]*"? | '[^']*'? | {value} """, re.VERBOSE),
    )
    for name, value in [
        (r"(?<![^\n])([\w-]{1,64}): ", r"[^\n]+"),
        (r"([\w-]{1,64})[\"']?: ?(?!//|[0-9]{1,5}(?:/|$))", r"[^\n\"']+"),
        (r"([\w.-]{1,64})\]? ?= ?", r"[^\s&\"']+"),
        (r"(--?[\w.-]{1,64}) {1,9}(?!--)", r"\S+"),
    ]
]


def mask(value: Any) -> Any:
    """A copy of a JSON value, with stars for whatever has a secret-looking name."""
    return Masker().mask(value)


def mask_named(name: str, value: Any) -> Any:
    """`mask`, for a value that goes by this name, such as an argument."""
    return mask({name: value})[name]


def may_hold_secrets(json_text: str) -> bool:
    """A quick test that saves parsing and masking most payloads."""
    chosen = get_default_exception_reporter_filter()
    if type(chosen) is not SafeExceptionReporterFilter:
        return True
    signs = _signs_of_secrets(chosen.hidden_settings.pattern, settings.SESSION_COOKIE_NAME)
    return bool(signs.search(json_text.upper()))


@lru_cache(maxsize=1)
def _signs_of_secrets(*names: str) -> re.Pattern[str]:
    return re.compile("|".join([*names, _ALSO_SECRET.pattern, "@|bearer|eyj"]).upper())


class Masker:
    """Uses the project's DEFAULT_EXCEPTION_REPORTER_FILTER to decide what is secret."""

    def __init__(self) -> None:
        self._filter: Any = get_default_exception_reporter_filter()
        self._is_secret = cache(self._ask)
        self.hidden: list[Any] = []  # Every value that has been replaced with stars.

    def hide(self, value: Any) -> str:
        self.hidden.append(value)
        return STARS

    def _ask(self, name: str) -> bool:
        rest = _PLAIN_WORDS.sub("", name)
        return bool(_ALSO_SECRET.search(name) or self._filter.cleanse_setting(rest, "") != "")

    def mask(self, value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return self._mask_list(value)
        if not isinstance(value, dict):
            cleansed = self._filter.cleanse_setting(_PLAIN_WORDS.sub("", key), value)
            if cleansed != value:
                self.hide(value)
            return self._mask_text(cleansed) if isinstance(cleansed, str) else cleansed
        # As in {"name": "Authorization", "value": ...}.
        names = [each for key, each in value.items() if str(key).lower() in ("name", "key")]
        is_pair = any(isinstance(name, str) and self._is_secret(name) for name in names)
        return {
            key: self.hide(each)
            if self._is_secret(str(key)) or (is_pair and str(key).lower() == "value")
            else self.mask(each, str(key))
            for key, each in value.items()
        }

    def _mask_list(self, items: list[Any]) -> list[Any]:
        masked = [self._mask_item(each) for each in items]
        for place, (name, following) in enumerate(pairwise(items), 1):
            if isinstance(name, str) and not str(following).startswith("--"):
                is_pair = len(items) == 2 and _FLAG.fullmatch(f"-{name}")
                if (is_pair or _FLAG.fullmatch(name)) and self._is_secret(name):
                    masked[place] = self.hide(following)
        return masked

    def _mask_item(self, item: Any) -> Any:
        flag = isinstance(item, str) and _WHOLE_ARGUMENT.match(item)
        if flag and self._is_secret(flag[1]):
            return flag[0] + self.hide(item[flag.end() :])
        return self.mask(item)

    def mask_credentials(self, text: str) -> str:
        """Mask only what is a credential by its shape, and so is safe to mask in prose."""

        def keep_prefix(match: re.Match[str]) -> str:
            prefix = match[1] or match[2] or ""
            return prefix + self.hide(match[0][len(prefix) :])

        text = _TOKEN.sub(keep_prefix, _URL_PASSWORD.sub(keep_prefix, text))
        return _URL_PARAMETER.sub(
            lambda match: keep_prefix(match) if self._is_secret(match[2]) else match[0], text
        )

    def _mask_text(self, text: str) -> str:
        if _MAY_BE_CREDENTIAL.search(text):
            text = self.mask_credentials(text)
        if not re.search("[:=-]", text):
            return text
        for names, values in _NAMED_VALUES:
            pieces, copied = [], 0
            for name in names.finditer(text):
                is_new_secret = name.start() >= copied and self._is_secret(name[1])
                if is_new_secret and (value := values.match(text, name.end())):
                    pieces += [text[copied : name.end()], self.hide(value[0].strip("\"'"))]
                    copied = value.end()
            text = "".join(pieces) + text[copied:]
        return text


class Secrets:
    """The secret values of one job, in each spelling that text may have for them."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        parts = set(_parts(list(values))) if values else ()
        self._spellings = {each for part in parts for each in _spellings(part)}
        self._lengths = set(map(len, self._spellings))

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def __or__(self, other: "Secrets") -> "Secrets":
        both = Secrets()
        both.add(self)
        both.add(other)
        return both

    def add(self, other: "Secrets") -> None:
        self._spellings |= other._spellings
        self._lengths |= other._lengths

    def hide(self, text: str, *, is_excerpt: bool = False) -> str:
        """Mask these secrets and any credential. An excerpt may begin or end inside a secret."""
        if self._spellings and text:
            # The longest first, because one may contain another.
            for spelling in sorted(self._found_in(text), key=len, reverse=True):
                text = text.replace(spelling, STARS)
            pieces = _CUT.split(text)
            for at in range(0, len(pieces), 2):
                if is_excerpt or at > 0:
                    pieces[at] = self._hide_end(pieces[at][::-1], -1)[::-1]
                if is_excerpt or at < len(pieces) - 1:
                    pieces[at] = self._hide_end(pieces[at], 1)
            text = "".join(pieces)
        return Masker().mask_credentials(text) if _MAY_BE_CREDENTIAL.search(text) else text

    def _found_in(self, text: str) -> Iterable[str]:
        if len(text) > len(self._spellings):
            return [each for each in self._spellings if each in text]
        # A payload may have thousands of secrets and thousands of short texts to look through.
        return self._spellings.intersection(
            text[at : at + length]
            for length in self._lengths
            for at in range(len(text) - length + 1)
        )

    def _hide_end(self, text: str, direction: int) -> str:
        """Mask the first part of a secret at the end of `text`, which -1 says is reversed."""
        cut = len(text)
        for spelling in self._spellings:
            secret, at = spelling[::direction], max(len(text) - len(spelling), 0) - 1
            while 0 <= (at := text.find(secret[:_SHORTEST_PART], at + 1)) < cut:
                if secret.startswith(text[at:]):
                    cut = at
        return text if cut == len(text) else text[:cut] + STARS

    def hide_in(self, value: Any) -> Any:
        """A copy of a JSON value, with these secrets hidden wherever they occur."""
        if isinstance(value, dict):
            return {self.hide_in(key): self.hide_in(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.hide_in, value))
        if isinstance(value, str):
            return self.hide(value)
        return STARS if str(value) in self._spellings else value

    def mask(self, value: Any) -> Any:
        """A JSON value that the job made, such as its result, as it may be shown."""
        try:
            return self.hide_in(mask(value))
        except RecursionError:
            return STARS


def _parts(value: Any) -> Iterator[str]:
    """The texts in a secret value, and the parts of each that a job may use on their own."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _parts(each)
        return
    text, inner = escape(UNSTORABLE, str(value)).replace(STARS, "\n"), Masker()
    inner.mask_credentials(text)  # Such as the password in a URL that is secret as a whole.
    words = re.findall(r"(?:^\w+ |=)([^\s;&]+)(?=$|[;&])", text)  # "Token abc" or "a=b; sid=abc".
    for part in text, *text.splitlines(), *inner.hidden, *words:
        if len(part := part.strip()) >= _SHORTEST_SECRET:
            yield from (part, unquote(part))


def _spellings(secret: str) -> set[str]:
    found = {secret[:_LONGEST_ENCODED]}
    if not re.fullmatch(r"[\w.-]+", secret, re.ASCII):
        for _ in range(2):
            found |= {encode(each) for each in found for encode in _ENCODINGS}
    return {each for each in (secret, *found) if len(each) >= _SHORTEST_SECRET}


NO_SECRETS = Secrets()


def secrets_of_json(text: str | None) -> Secrets:
    """The values that masking this JSON would hide."""
    if not (text and may_hold_secrets(text)):
        return NO_SECRETS
    masker = Masker()
    with suppress(ValueError, RecursionError):
        masker.mask(json.loads(text))
    return Secrets(masker.hidden)


def under_its_name(step: str, result: object) -> dict[str, object]:
    """A step's result, ready to be masked. Text from a step called "token" is a secret."""
    return {step if isinstance(result, str) else "result": result}
