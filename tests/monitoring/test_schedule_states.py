import pytest

from django_cron_jobs.engine.schedules import deploy
from django_cron_jobs.models import JobSchedule
from django_cron_jobs.monitoring import schedule_states
from django_cron_jobs.monitoring.schedule_states import State, state_of
from tests import rows

pytestmark = pytest.mark.django_db


def test_the_word_for_a_row_and_the_filters_agree():
    for name in "active", "retired", "unarmed":
        rows.schedule(name)
    rows.schedule("disabled", enabled=False)
    rows.schedule("finished", cron="0 0 0 1 1 * 2098")
    rows.broken_schedule()
    JobSchedule.objects.filter(name="finished").fire_due(rows.ago(-100 * 365 * 86_400))
    rows.overdue_schedule("overdue")
    deploy.retire("retired")
    JobSchedule.objects.filter(name="unarmed").update(next_run_at=None)

    states = {row.name: state_of(row) for row in JobSchedule.objects.all()}

    assert states == {state.value: state for state in State}
    for name in "retired", "broken", "disabled", "overdue":
        assert [row.name for row in getattr(schedule_states, name)()] == [name]
