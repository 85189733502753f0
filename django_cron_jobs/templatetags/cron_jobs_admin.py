"""Loads the admin's tags lazily.

Django imports every tag library when its template engine starts. At that point the admin may not be
installed, or a theme may be in the middle of importing it.
"""

from django.utils.functional import SimpleLazyObject
from django.utils.module_loading import import_string

register = SimpleLazyObject(lambda: import_string("django_cron_jobs.admin.template_tags.register"))
