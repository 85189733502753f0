"""The admin. Its classes can be subclassed, and registered on any AdminSite."""

from django.contrib import admin

from ..models import DeadLetter, Job, JobSchedule
from .jobs.dead_letters import DeadLetterAdmin
from .jobs.model_admin import JobAdmin
from .schedules.model_admin import JobScheduleAdmin

__all__ = ["DeadLetterAdmin", "JobAdmin", "JobScheduleAdmin"]

admin.site.register(JobSchedule, JobScheduleAdmin)
admin.site.register(Job, JobAdmin)
admin.site.register(DeadLetter, DeadLetterAdmin)
