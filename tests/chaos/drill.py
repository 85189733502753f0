"""The drill's course: in each round a burst of jobs, and a fault while they are being run."""

import math
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime
from itertools import count, groupby

from django.db import OperationalError, connection, transaction

from django_cron_jobs import queues
from django_cron_jobs.models import Job, JobSchedule

from . import evidence
from .plan import JITTER

PATIENCE = 60  # Seconds without any progress.
BACKLOG = 1000  # The most that a round finds waiting.


class StalledError(Exception):
    pass


class Drill:
    def __init__(self, plan, crew):
        self.plan, self.form, self.crew = plan, plan.form, crew
        self.serials = count()
        self.enqueued = {}
        self.created = {}  # For each schedule, the instants before and after its creation.
        self.in_force_until = 0
        self.landed, self.absences, self.pauses = [], [], []
        self.paused_since = None
        self.began = time.monotonic()

    def run(self):
        for schedule in self.plan.schedules:
            self.create(schedule)
        for seat in self.crew.seats:
            self.crew.start(seat)
        try:
            self.storm()
            self.settle()
        except StalledError as error:
            self.crew.mishaps.append(str(error))
        for seat in self.crew.seats:
            self.retire(seat)
        self.insist_on_enough_faults()
        return persist(self.gather_evidence)

    def create(self, schedule):
        before = time.time()
        JobSchedule.objects.upsert(
            schedule.name,
            job_name="chaos",
            **schedule.timetable,
            jitter=schedule.jitter,
            payload=schedule.work.payload,
            max_attempts=schedule.work.max_attempts,
            allow_overlap=schedule.allow_overlap,
            missed_run_policy=schedule.missed_run_policy,
        )
        self.created[schedule] = before, time.time()
        if seconds := schedule.backfilled * schedule.period:
            span = (datetime.fromtimestamp(each, UTC) for each in (before - seconds, before))
            JobSchedule.objects.backfill(schedule.name, *span)

    def storm(self):
        self.wait_for_zero(self.workers_starting, "workers to start")
        with ThreadPoolExecutor(self.form.workers) as threads:
            strikes = []
            for jobs, fault, bait, is_paused in self.plan.rounds:
                # However slow the machine, the faults stay spread over all of the jobs.
                self.wait_for_zero(self.jobs_too_many, "jobs to be claimed")
                # Faults overlap, but leave half of the crew to do the rescuing.
                self.wait_for_zero(self.faults_too_many, "faults to end")
                next_round_at = time.monotonic() + self.form.round_seconds
                self.set_paused(is_paused)
                self.enqueue(jobs)
                victim, execution = self.aim(fault, bait)
                victim.is_under_fault = True
                strikes.append(threads.submit(self.strike, fault, victim, execution))
                while fault.is_outage and not wait(strikes[-1:], timeout=0.5).done:
                    self.crew.take_samples()
                self.crew.take_samples()
                time.sleep(max(0, next_round_at - time.monotonic()))
            for strike in strikes:
                strike.result()
        self.set_paused(False)

    def set_paused(self, is_paused):
        if self.paused_since:
            self.pauses.append((self.paused_since, time.time()))
        persist(lambda: (queues.pause if is_paused else queues.resume)(evidence.SIDE_QUEUE))
        self.paused_since = time.time() if is_paused else None

    def enqueue(self, jobs):
        def write():
            added = []
            with transaction.atomic():
                for work, same in groupby(jobs):
                    payloads = [work.payload | {"serial": next(self.serials)} for _ in same]
                    added += Job.objects.enqueue_many(work.name, payloads, **work.options)
            return {job.pk: job.payload["serial"] for job in added}

        added = persist(write)
        self.enqueued |= added
        return added

    def aim(self, fault, bait):
        """A worker that is under no fault, and an execution that it has this moment begun."""
        give_up_at = time.monotonic() + PATIENCE
        while time.monotonic() < give_up_at:
            self.crew.replace_the_fallen()
            if found := self.watch_for_a_start(fault, bait):
                return found
        raise StalledError(f"no job began for {PATIENCE} s")

    def watch_for_a_start(self, fault, bait):
        since = len(self.crew.ledger.read())
        baited = self.enqueue([bait]) if bait else None
        seats = {seat.process.pid: seat for seat in self.crew.free_seats()}
        if fault.ends_the_worker:  # One worker lives through it all, to show that it stays flat.
            seats.pop(self.crew.seats[0].process.pid, None)
        execution = self.crew.ledger.wait_for(
            lambda each: each.job in baited if bait else each.supervisor in seats,
            since=since,
            seconds=self.form.worker_timeout,
        )
        if execution and execution.supervisor in seats:
            return seats[execution.supervisor], execution
        return None

    def strike(self, fault, victim, execution):
        seconds = time.monotonic() - self.began
        print(f"{seconds:4.0f} s, execution {execution.position:,}: {fault.name}", file=sys.stderr)
        pid, since = victim.process.pid, time.time()
        try:
            if fault.strike(self.crew, victim, execution):
                self.landed.append(fault)
        finally:
            victim.is_under_fault = False
        # A worker that comes back needs a moment to report in. One that is gone stays so.
        until = math.inf if fault.ends_the_worker else time.time() + self.form.worker_timeout
        if fault.silences or (fault.ends_the_worker and self.crew.could_not_sign_off(pid)):
            self.absences.append(evidence.Absence(pid, since, until))

    def settle(self):
        """Let the schedules catch up, end them, and let the queue empty."""
        self.in_force_until = time.time()
        end = datetime.fromtimestamp(self.in_force_until + JITTER, UTC)
        self.wait_for_zero(JobSchedule.objects.filter(next_run_at__lte=end).count, "due schedules")
        persist(lambda: JobSchedule.objects.update(next_run_at=None, finished=True))
        self.wait_for_zero(self.times_waiting, "times to have their turn")
        active = Job.objects.filter(status__in=["scheduled", "pending", "processing"])
        self.wait_for_zero(active.count, "jobs to end")

    def retire(self, seat):
        seat.process.wait_until_started()  # Until Python has loaded it, SIGTERM would kill it.
        self.crew.stop(seat)

    def workers_starting(self):
        return sum("Schedules  " not in seat.process.output for seat in self.crew.seats)

    def times_waiting(self):
        waiting = JobSchedule.objects.values_list("waiting_times", flat=True)
        return sum(len(times) for kinds in waiting for times in kinds or ())

    def jobs_too_many(self):
        backlog = Job.objects.filter(status="pending", schedule_name="").count()
        return max(0, backlog - BACKLOG)

    def faults_too_many(self):
        under_fault = self.form.workers - len(self.crew.free_seats())
        return max(0, under_fault + 1 - self.form.workers // 2)

    def wait_for_zero(self, remaining, what):
        """Wait for as long as the number keeps falling."""
        fewest = give_up_at = math.inf
        while left := persist(remaining):
            if left < fewest:
                fewest, give_up_at = left, time.monotonic() + PATIENCE
            if time.monotonic() > min(give_up_at, self.began + self.form.time_limit):
                raise StalledError(f"gave up waiting for {left} {what}")
            self.crew.replace_the_fallen()
            time.sleep(0.1)

    def insist_on_enough_faults(self):
        for fault in {each.fault for each in self.plan.rounds} - set(self.landed):
            self.crew.mishaps.append(f"no fault of the kind {fault.name!r} landed")
        landed = sum(not fault.is_outage for fault in self.landed)
        if landed < self.form.least_faults:
            self.crew.mishaps.append(f"only {landed} faults of {self.form.least_faults} landed")

    def gather_evidence(self):
        watches = {
            each.name: evidence.Watch(
                each.period,
                each.offset,
                *instants,
                self.in_force_until,
                runs_all=each.missed_run_policy == "run-all",
                backfilled=each.backfilled,
            )
            for each, instants in self.created.items()
        }
        with connection.cursor() as cursor:
            return evidence.Evidence(
                enqueued=self.enqueued,
                watches=watches,
                executions=self.crew.ledger.read(),
                jobs=evidence.read_jobs(cursor),
                attempts=evidence.read_attempts(cursor),
                run_counts=evidence.read_run_counts(cursor),
                faults=Counter(fault.name for fault in self.landed),
                claims=self.crew.ledger.claims,
                pauses=self.pauses,
                absences=self.absences,
                samples=self.crew.samples,
                mishaps=self.crew.mishaps,
            )


def persist(action):
    """The drill's own queries meet the same restarts and locks as the workers' do."""
    give_up_at = time.monotonic() + PATIENCE
    while True:
        try:
            return action()
        except OperationalError as error:
            connection.close()
            if time.monotonic() > give_up_at:
                raise StalledError(f"the database stayed unusable: {error}") from error
            time.sleep(0.05)
