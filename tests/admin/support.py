"""Reads pages as a browser without JavaScript does, and creates rows for tests."""

import re
from html.parser import HTMLParser

from django.test import Client

from django_cron_jobs.engine.schedules.definitions import fields_of
from django_cron_jobs.engine.workers import for_this_process, renew_lease
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.util import clock

ROOT = "/admin/django_cron_jobs/"


class Page(HTMLParser):
    def __init__(self, operator, response):
        super().__init__()
        assert response.status_code == 200
        self.operator, self.response = operator, response
        self.url = f"{response.request['PATH_INFO']}?{response.request.get('QUERY_STRING', '')}"
        self.html = response.content.decode()
        self.elements, self.words, self.buttons, self.links = [], [], [], []
        self.forms = {}
        self.form = self.action = self.field = self.pending = None
        self.feed(self.html)
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.elements.append((tag, attributes))
        self.words.append(" " * (tag not in ("a", "time", "code")))
        name, kind = attributes.get("name"), attributes.get("type")
        if tag == "form":
            self.form, self.action = {}, attributes.get("action", self.url)
            self.forms[attributes.get("id", "")] = self.form
        elif tag in ("select", "textarea"):
            self.field, self.pending = name, tag
            self.form[name] = ""
        elif tag == "option" and "selected" in attributes:
            self.form[self.field] = attributes["value"]
        elif tag == "a":
            self.links.append(attributes["href"])
        elif tag == "button" or kind == "submit":
            label = attributes.get("aria-label") or (tag == "input" and attributes["value"])
            form = self.forms.get(attributes.get("form"), self.form)
            own = {name: attributes.get("value", "")} if tag == "button" and name else {}
            self.buttons.append([label, attributes.get("formaction", self.action), own, form])
            self.pending = None if label else "button"
        elif kind == "hidden" and name == "_selected_action":
            self.form.setdefault(name, []).append(attributes["value"])
        elif tag == "input" and name and (kind != "checkbox" or "checked" in attributes):
            self.form[name] = attributes.get("value", "on" if kind == "checkbox" else "")

    def handle_data(self, data):
        self.words.append(data)
        if self.pending == "textarea":
            self.form[self.field] = data.removeprefix("\n").replace("\n", "\r\n")
        elif self.pending == "button":
            self.buttons[-1][0] = data.strip()
        self.pending = None

    def offers(self, label):
        return any(label == button[0] for button in self.buttons)

    def press(self, label, **changes):
        """Submit the button's form. A change to None leaves a field out, as unticking does."""
        [(url, form)] = [
            (url, form | own) for each, url, own, form in self.buttons if each == label
        ]
        data = {name: value for name, value in (form | changes).items() if value is not None}
        return Page(self.operator, self.operator.client.post(url, data, follow=True))

    def apply(self, action, *rows, **changes):
        """Tick rows in a list, and run an action on them."""
        [form] = {id(form): form for *_, form in self.buttons if form and "action" in form}.values()
        data = form | {"action": action, "index": 0, "_selected_action": [row.pk for row in rows]}
        return Page(self.operator, self.operator.client.post(self.url, data | changes, follow=True))

    @property
    def listed(self):
        return list(self.response.context["cl"].result_list)

    @property
    def errors(self):
        return {name: each[0] for name, each in self.response.context["adminform"].errors.items()}

    def link_to(self, pattern):
        return next(link for link in self.links if re.search(pattern, link))


class Operator:
    def __init__(self, user):
        self.user = user
        self.client = Client(enforce_csrf_checks=True)
        self.client.force_login(user)

    def open(self, path=""):
        url = path if path.startswith("/") else ROOT + path
        return Page(self, self.client.get(url, follow=True))

    def look_at(self, row):
        return self.open(f"{row._meta.model_name}/{row.pk}/change/")


def schedule(name="nightly", **fields):
    return JobSchedule.objects.upsert(name, **{"job_name": "echo", "cron": "0 3 * * *"} | fields)


def declared(name="nightly", **fields):
    row = schedule(name, **fields)
    JobSchedule.objects.filter(pk=row.pk).update(declared=fields_of(row) | {"enabled": None})
    return JobSchedule.objects.get(pk=row.pk)


def dead_letters(count=1, **fields):
    failure = {"name": "fail", "error_type": "ValueError", "error_place": "jobs.py:1 in fail"}
    failure |= {"status": "failed", "last_error": "ValueError: boom", "finished_at": clock.now()}
    return [Job.objects.create(**failure | fields) for _ in range(count)]


def live_worker(*queues):
    worker = for_this_process(concurrency=4, queues=queues)
    renew_lease(worker, clock.now())
    return worker


def fresh(row):
    return row._meta.concrete_model.objects.get(pk=row.pk)


def every_page():
    """The lists, and the pages of the first row of each kind."""
    pages = ["", "?refresh", "jobschedule/", "jobschedule/add/", "job/", "deadletter/"]
    pages += ["jobschedule/upcoming/", "job/run/", "job/run/form/?name=add"]
    if first := JobSchedule.objects.order_by("pk").first():
        pages += [f"jobschedule/{first.pk}/{view}/" for view in ("change", "delete", "history")]
    if first := Job.objects.order_by("pk").first():
        pages.append(f"job/{first.pk}/change/")
    if first := Job.objects.unresolved().order_by("pk").first():
        pages.append(f"deadletter/{first.pk}/change/")
    return pages
