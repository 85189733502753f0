"""A receiver for every model, as a cache's is, whose server is down."""

from django.db.models.signals import post_delete


def invalidate(**kwargs):
    raise ConnectionError("The cache is down")


post_delete.connect(invalidate)
