"""Hiding secrets in payloads and results, as Django's error reports hide them in settings."""

import re
from functools import cache
from itertools import pairwise
from typing import Any

from django.views.debug import get_default_exception_reporter_filter

STARS = "*" * 20

# Words in which Django's filter finds API, AUTH, KEY or PASS, though they are no secrets.
_PLAIN_WORDS = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:(?:co)?author(?:s|ed|ity|ship)?|keywords?"
    r"|keyboards?|(?:mon|don|tur|hoc)keys?|passengers?|passed|compass|bypass|capitals?|rapid"
    r"|therapists?|scraping|shaping)(?:(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
)
_ALSO_SECRET = re.compile(r"cookie|credential|pwd", re.IGNORECASE)
_FLAG = re.compile(r"--?[\w.-]{1,64}")
_WHOLE_ARGUMENT = re.compile(r"--?([\w.-]{1,64})=")
_URL_PASSWORD = re.compile(
    r"(://[^\s/:@]{0,256}:)(?![0-9]+/)\S{1,256}(?=@)|(https?://)[^\s/:@]{1,256}(?=@)"
)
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


class Masker:
    """Uses the project's DEFAULT_EXCEPTION_REPORTER_FILTER to decide what is secret."""

    def __init__(self) -> None:
        self._filter: Any = get_default_exception_reporter_filter()
        self._is_secret = cache(self._ask)

    def _ask(self, name: str) -> bool:
        rest = _PLAIN_WORDS.sub("", name)
        return bool(_ALSO_SECRET.search(name) or self._filter.cleanse_setting(rest, "") != "")

    def mask(self, value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return self._mask_list(value)
        if not isinstance(value, dict):
            value = self._filter.cleanse_setting(_PLAIN_WORDS.sub("", key), value)
            return self._mask_text(value) if isinstance(value, str) else value
        # As in {"name": "Authorization", "value": ...}.
        names = [each for key, each in value.items() if str(key).lower() in ("name", "key")]
        is_pair = any(isinstance(name, str) and self._is_secret(name) for name in names)
        return {
            key: STARS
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
                    masked[place] = STARS
        return masked

    def _mask_item(self, item: Any) -> Any:
        flag = isinstance(item, str) and _WHOLE_ARGUMENT.match(item)
        return flag[0] + STARS if flag and self._is_secret(flag[1]) else self.mask(item)

    def _mask_text(self, text: str) -> str:
        if not re.search("[:=-]", text):
            return text
        text = _URL_PASSWORD.sub(rf"\1\2{STARS}", text)
        for names, values in _NAMED_VALUES:
            pieces, copied = [], 0
            for name in names.finditer(text):
                is_new_secret = name.start() >= copied and self._is_secret(name[1])
                if is_new_secret and (value := values.match(text, name.end())):
                    pieces += [text[copied : name.end()], STARS]
                    copied = value.end()
            text = "".join(pieces) + text[copied:]
        return text
