"""A cache's receiver, which hears every deletion and fails because its server is down."""

from django.db.models.signals import post_delete


def invalidate(**kwargs):
    raise ConnectionError("The cache is down")


post_delete.connect(invalidate)
