"""A real browser on a live server, under a Content-Security-Policy that allows nothing inline."""

import shutil

import pytest
from django.contrib.auth.models import User
from django.test import modify_settings
from playwright.sync_api import expect, sync_playwright
from pytest_django.live_server_helper import LiveServer

from ..admin.support import ROOT, Operator
from ..fleet import DEADLINE

expect.set_options(timeout=DEADLINE * 1000)


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return middleware


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need Chromium on PATH."
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Playwright keeps an event loop in this thread, which Django takes for async code.
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="package")
def server(django_db_setup):
    with modify_settings(MIDDLEWARE={"prepend": f"{__name__}.strict_policy"}):
        server = LiveServer("127.0.0.1")
    yield server
    server.stop()


@pytest.fixture
def open_page(browser, server, transactional_db, settings):
    """Opens a page, by default as a superuser. A script error or a policy breach fails the test."""
    settings.ALLOWED_HOSTS = ["127.0.0.1"]
    ada = User.objects.create_superuser("ada")
    sessions = {}
    contexts, complaints = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            complaints.append(message.text)

    def open_page(path="", *, user=ada, own_clock=False, **options):
        if user not in sessions:
            sessions[user] = Operator(user).client.cookies["sessionid"].value
        context = browser.new_context(base_url=server.url + ROOT, **options)
        contexts.append(context)
        context.set_default_timeout(DEADLINE * 1000)
        context.add_cookies([{"name": "sessionid", "value": sessions[user], "url": server.url}])
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", complaints.append)
        if own_clock:
            page.clock.install()
        assert page.goto(f"./{path}").headers["content-security-policy"]
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not complaints
