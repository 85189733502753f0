"""The ids that a page sends back, to say what it showed."""

from django.http import HttpRequest


def posted_ids(request: HttpRequest, name: str) -> list[int]:
    words = request.POST.get(name, "").split()
    return [int(each[:18]) for each in words if each.isdecimal()]  # That many digits fit a bigint.


def posted_id(request: HttpRequest, name: str) -> int | None:
    return next(iter(posted_ids(request, name)), None)
