"""Runs the drill. Each round enqueues a burst of jobs, and injects a fault while they run."""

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
from django_cron_jobs.states import ACTIVE

from . import durable, evidence, keyed
from .plan import JITTER, Work

STALL_TIMEOUT = 60  # Seconds without any progress.
BACKLOG = 1000  # A round begins only when no more jobs than this are pending.


class StalledError(Exception):
    pass


class Drill:
    def __init__(self, plan, cluster):
        self.plan, self.size, self.cluster = plan, plan.size, cluster
        self.serials = count()
        self.enqueued, self.requests = {}, {}
        self.created = {}  # For each schedule, the instants before and after its creation.
        self.in_force_until = 0
        self.landed, self.absences, self.pauses = [], [], []
        self.paused_since = None
        self.began = time.monotonic()

    def run(self):
        durable.create_table()
        for schedule in self.plan.schedules:
            self.create(schedule)
        for node in self.cluster.nodes:
            self.cluster.start(node)
        try:
            self.run_rounds()
            self.wind_down()
        except StalledError as error:
            self.cluster.problems.append(str(error))
        for node in self.cluster.nodes:
            self.retire(node)
        self.check_fault_counts()
        return with_retries(self.gather_evidence)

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

    def run_rounds(self):
        self.wait_for_zero(self.workers_starting, "workers to start")
        with ThreadPoolExecutor(self.size.workers) as threads:
            injections = []
            for jobs, fault, target, is_paused in self.plan.rounds:
                # However slow the machine, the faults stay spread over all of the jobs.
                self.wait_for_zero(self.jobs_too_many, "jobs to be claimed")
                # Faults overlap, but half of the workers stay healthy to rescue jobs.
                self.wait_for_zero(self.faults_too_many, "faults to end")
                next_round_at = time.monotonic() + self.size.round_seconds
                self.set_paused(is_paused)
                self.enqueue(jobs)
                self.requests |= with_retries(lambda: keyed.request(next(self.serials)))
                with_retries(lambda: durable.request(len(injections)))
                victim, execution = self.choose_victim(fault, target)
                victim.is_under_fault = True
                injections.append(threads.submit(self.inject, fault, victim, execution))
                while fault.is_outage and not wait(injections[-1:], timeout=0.5).done:
                    self.cluster.take_samples()
                self.cluster.take_samples()
                time.sleep(max(0, next_round_at - time.monotonic()))
            for inject in injections:
                inject.result()
        self.set_paused(False)

    def set_paused(self, is_paused):
        if self.paused_since:
            self.wait_until_a_paused_job_is_overtaken()
            self.pauses.append((self.paused_since, time.time()))
        with_retries(lambda: (queues.pause if is_paused else queues.resume)(evidence.SIDE_QUEUE))
        self.paused_since = time.time() if is_paused else None

    def wait_until_a_paused_job_is_overtaken(self):
        """A pause proves nothing if it ends while every worker is busy or frozen."""
        _paused, behind = self.enqueue([Work(queue=evidence.SIDE_QUEUE), Work()])
        self.wait_for_zero(active_jobs().filter(pk=behind).count, "job behind a paused one")

    def enqueue(self, jobs):
        def write():
            added = []
            with transaction.atomic():
                for work, same in groupby(jobs):
                    payloads = [work.payload | {"serial": next(self.serials)} for _ in same]
                    added += Job.objects.enqueue_many(work.name, payloads, **work.options)
            return {job.pk: job.payload["serial"] for job in added}

        added = with_retries(write)
        self.enqueued |= added
        return added

    def choose_victim(self, fault, target):
        """Find a worker that is under no fault, and an execution that it has just begun."""
        give_up_at = time.monotonic() + STALL_TIMEOUT
        while time.monotonic() < give_up_at:
            self.cluster.replace_ended_workers()
            if found := self.watch_for_a_start(fault, target):
                return found
        raise StalledError(f"no job began for {STALL_TIMEOUT} s")

    def watch_for_a_start(self, fault, target):
        since = len(self.cluster.ledger.read())
        target_ids = self.enqueue([target]) if target else None
        nodes = {node.process.pid: node for node in self.cluster.healthy_nodes()}
        if fault.ends_the_worker:  # Keep one worker alive throughout, to measure its growth.
            nodes.pop(self.cluster.nodes[0].process.pid, None)
        execution = self.cluster.ledger.wait_for(
            lambda each: each.job in target_ids if target else each.supervisor in nodes,
            since=since,
            seconds=self.size.worker_timeout,
        )
        if execution and execution.supervisor in nodes:
            return nodes[execution.supervisor], execution
        return None

    def inject(self, fault, victim, execution):
        seconds = time.monotonic() - self.began
        print(f"{seconds:4.0f} s, execution {execution.position:,}: {fault.name}", file=sys.stderr)
        pid, since = victim.process.pid, time.time()
        try:
            if fault.inject(self.cluster, victim, execution):
                self.landed.append(fault)
        finally:
            victim.is_under_fault = False
        # A worker that survives the fault may stay silent until its next heartbeat.
        until = math.inf if fault.ends_the_worker else time.time() + self.size.worker_timeout
        if fault.silences or (fault.ends_the_worker and self.cluster.could_not_sign_off(pid)):
            self.absences.append(evidence.Absence(pid, since, until))

    def wind_down(self):
        """Let the schedules catch up, end them, and let the queue empty."""
        self.in_force_until = time.time()
        end = datetime.fromtimestamp(self.in_force_until + JITTER, UTC)
        self.wait_for_zero(JobSchedule.objects.filter(next_run_at__lte=end).count, "due schedules")
        with_retries(lambda: JobSchedule.objects.update(next_run_at=None, finished=True))
        self.wait_for_zero(self.times_waiting, "due times to catch up")
        self.wait_for_zero(durable.replay, "durable jobs to complete")
        self.wait_for_zero(active_jobs().count, "jobs to end")

    def retire(self, node):
        node.process.wait_until_started()  # Until Python has loaded it, SIGTERM would kill it.
        self.cluster.stop(node)

    def workers_starting(self):
        return sum("Schedules  " not in node.process.output for node in self.cluster.nodes)

    def times_waiting(self):
        waiting = JobSchedule.objects.values_list("waiting_times", flat=True)
        return sum(len(times) for kinds in waiting for times in kinds or ())

    def jobs_too_many(self):
        backlog = Job.objects.filter(status="pending", schedule_name="").count()
        return max(0, backlog - BACKLOG)

    def faults_too_many(self):
        under_fault = self.size.workers - len(self.cluster.healthy_nodes())
        return max(0, under_fault + 1 - self.size.workers // 2)

    def wait_for_zero(self, remaining, what):
        """Wait for as long as the number keeps falling."""
        fewest = give_up_at = math.inf
        while left := with_retries(remaining):
            if left < fewest:
                fewest, give_up_at = left, time.monotonic() + STALL_TIMEOUT
            if time.monotonic() > min(give_up_at, self.began + self.size.time_limit):
                raise StalledError(f"gave up waiting for {left} {what}")
            self.cluster.replace_ended_workers()
            time.sleep(0.1)

    def check_fault_counts(self):
        for fault in {each.fault for each in self.plan.rounds} - set(self.landed):
            self.cluster.problems.append(f"no fault of the kind {fault.name!r} landed")
        landed = sum(not fault.is_outage for fault in self.landed)
        if landed < self.size.least_faults:
            self.cluster.problems.append(f"only {landed} faults of {self.size.least_faults} landed")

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
                requests=self.requests,
                watches=watches,
                executions=self.cluster.ledger.read(),
                jobs=evidence.read_jobs(cursor),
                attempts=evidence.read_attempts(cursor),
                run_counts=evidence.read_run_counts(cursor),
                durable_jobs=evidence.read_durable_jobs(cursor),
                faults=Counter(fault.name for fault in self.landed),
                claims=self.cluster.ledger.claims,
                pauses=self.pauses,
                absences=self.absences,
                samples=self.cluster.samples,
                problems=self.cluster.problems,
            )


def active_jobs():
    return Job.objects.filter(status__in=ACTIVE)


def with_retries(action):
    """Retry `action`, because the drill's own queries also meet its restarts and locks."""
    give_up_at = time.monotonic() + STALL_TIMEOUT
    while True:
        try:
            return action()
        except OperationalError as error:
            connection.close()
            if time.monotonic() > give_up_at:
                raise StalledError(f"the database stayed unusable: {error}") from error
            time.sleep(0.05)
