"""Django imports every app's tags, also in a project that has no admin."""

from django.apps import apps

if apps.is_installed("django.contrib.admin"):
    from ..admin.template_tags import register  # noqa: F401
