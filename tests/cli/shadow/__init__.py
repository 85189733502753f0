"""An app with a `runjobs` of its own, as django-extensions has."""
