"""Settings for the suite, and for the workers that it starts.

DATABASE_URL points it at a server. Without one, it uses a SQLite file with stock settings.
"""

import gc
import json
import os
import tempfile
from importlib.util import find_spec

import dj_database_url

if find_spec("pymysql") and not find_spec("MySQLdb"):
    import pymysql

    pymysql.install_as_MySQLdb()

# Collecting garbage while Django loads slows each process's start, and the tests start hundreds.
gc.set_threshold(50_000)

DATABASES = {
    "default": dj_database_url.config(
        default=f"sqlite:///{tempfile.gettempdir()}/cron-jobs.sqlite3"
    )
}
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    # A file, because workers are separate processes.
    DATABASES["default"]["TEST"] = {"NAME": f"{tempfile.gettempdir()}/cron-jobs-{os.getpid()}.db"}
elif DATABASES["default"]["ENGINE"].endswith("mysql"):
    DATABASES["default"]["TEST"] = {"CHARSET": "utf8mb4"}

SECRET_KEY = "only-for-tests"
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_cron_jobs",
    "tests.sandbox",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "django.template.context_processors.request",
            ]
        },
    }
]
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
TIME_ZONE = "America/Chicago"  # Not UTC, so that leaning on the server's zone shows.
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"  # Not ours, so that leaning on it shows.

# What `Fleet.start` was asked to change for one process.
globals().update(json.loads(os.environ.get("SANDBOX_SETTINGS", "{}")))
