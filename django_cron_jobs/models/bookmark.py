from django.db import models

from ..db.transactions import PrimaryQuerySet


class Bookmark(models.Model):
    """How far a long walk through the jobs has come, so that the next process can go on."""

    name = models.CharField(max_length=32, primary_key=True)
    job_id = models.BigIntegerField(default=0)

    objects = models.Manager.from_queryset(PrimaryQuerySet)()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"Bookmark of {self.name}"
