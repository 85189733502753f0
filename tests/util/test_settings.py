from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_cron_jobs.util import conf


def test_durations_may_be_timedeltas(settings):
    settings.CRON_JOBS = {"TIMEOUT": timedelta(minutes=2), "KEEP_FINISHED": 0}
    assert (conf.settings().timeout, conf.settings().keep_finished) == (120, 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"MAX_ATEMPTS": 3}, "no key 'MAX_ATEMPTS'. Did you mean 'MAX_ATTEMPTS'?"),
        ({"timeout": 3}, "Did you mean 'TIMEOUT'?"),
        ({"MAX_ATTEMPTS": 0}, "CRON_JOBS['MAX_ATTEMPTS']: 0 is not between 1"),
        ({"POLL_INTERVAL": 0}, "CRON_JOBS['POLL_INTERVAL']"),
        ({"TIMEOUT": "60"}, "'60' is not a number"),
        (["TIMEOUT"], "must be a dict"),
    ],
)
def test_a_mistyped_or_out_of_range_key_is_reported(settings, given, message):
    settings.CRON_JOBS = given

    with pytest.raises(ImproperlyConfigured) as refusal:
        conf.settings()

    assert message in str(refusal.value)
