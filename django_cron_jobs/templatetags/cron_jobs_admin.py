"""Django imports every tag library as its engine starts. Ours needs the admin, which may not be
installed, and which a theme may be in the middle of importing."""

from django.utils.functional import SimpleLazyObject
from django.utils.module_loading import import_string

register = SimpleLazyObject(lambda: import_string("django_cron_jobs.admin.template_tags.register"))
