from datetime import timedelta
from random import Random

import pytest

from django_cron_jobs.cron.timing import Timing
from django_cron_jobs.models import Job, JobSchedule
from tests.cron.stepper import DAY
from tests.schedules import upsert

from .oracle import Case


@pytest.mark.parametrize("seed", range(4))
def test_times_and_their_unmoved_times_are_the_oracles(seed):
    rng, moved = Random(seed), 0
    for _ in range(40):
        case = Case.draw(rng)
        timing = Timing("any", starts_at=None, ends_at=None, jitter=None, **case.arguments)
        timetable, runs = timing.timetable, case.runs()
        for days in 1, 4, 14:
            start = case.middle - timedelta(minutes=15 * rng.randint(0, 96 * days))
            end = case.middle + timedelta(minutes=15 * rng.randint(0, 96 * days))
            expected = {at: due for at, due in runs.items() if start <= at <= end}

            assert list(timing.times(start, end)) == list(expected), case
            due = timetable.upcoming(start - timedelta.resolution, len(expected))
            assert due == list(expected.values()), case
            moved += sum(at != due for at, due in expected.items())
    assert moved > 20


@pytest.mark.parametrize("seed", range(12))
def test_no_time_is_lost_or_fired_twice_while_the_dates_keep_changing(seed, clock):
    rng = Random(seed)
    case = Case.draw(rng)
    case.fields, case.weekend = ("0", rng.choice(["2", "9,18"]), case.fields[2]), (6,)
    case.on_day_off = ["next", "previous", "skip"][seed % 3]
    if case.on_day_off == "skip":
        case.weekend = ()
    case.change_holidays(rng)
    clock.move_to(now := case.middle - 8 * DAY, tick=False)
    schedule = upsert(allow_overlap=True, **case.arguments)
    runs = case.runs()
    served = max([now, *(due for at, due in runs.items() if at <= now)])
    served = min(served, schedule.next_due - timedelta.resolution)

    while (now := now + timedelta(hours=rng.choice([1, 7, 13, 40]))) < case.middle + 8 * DAY:
        clock.move_to(now, tick=False)
        if rng.random() < 0.3:
            case.change_holidays(rng)
            runs = case.runs()
        Job.objects.all().delete()
        JobSchedule.objects.fire_due()

        owed = [(due, at) for at, due in runs.items() if due > served and at <= now]
        fired = Job.objects.filter(status="pending").values_list("scheduled_for", "run_at")
        missed = Job.objects.filter(status="skipped").values_list("scheduled_for", "skipped_until")
        assert list(fired) == owed[-1:], case
        assert list(missed) == ([(owed[0][0], owed[-2][0])] if len(owed) > 1 else []), case
        served = owed[-1][0] if owed else served
        following = min(at for at, due in runs.items() if due > served)
        assert JobSchedule.objects.get().next_run_at == following, case
