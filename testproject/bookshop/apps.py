from datetime import timedelta

from django.apps import AppConfig


class BookshopConfig(AppConfig):
    name = "bookshop"

    def ready(self) -> None:
        from django_cron_jobs.models import JobSchedule

        JobSchedule.objects.upsert(
            "release-reservations",
            job_name="baskets.release",
            cron="*/5 * * * * *",
            description="Puts books from abandoned baskets back on sale.",
        )
        JobSchedule.objects.upsert(
            "rebuild-search-index",
            job_name="search.reindex",
            cron="*/15 * * * * *",
            description="Takes longer than its interval, so every other run is skipped.",
        )
        JobSchedule.objects.upsert(
            "sync-stock",
            job_name="stock.sync",
            every=timedelta(minutes=90),
            jitter=timedelta(minutes=5),
            payload={"supplier": "Paper & Spine", "api_key": "not-a-real-key"},
            description="The supplier's API is flaky, so this often needs a retry.",
        )
        JobSchedule.objects.upsert(
            "export-accounts",
            job_name="accounts.export",
            cron="0 */6 * * *",
            succeed_within=timedelta(hours=2),
            description="Has a bug, so it ends in the dead letter queue, and is late.",
        )
        JobSchedule.objects.upsert(
            "nightly-sales-report",
            job_name="sales.report",
            cron="0 3 * * *",
            timezone="America/Sao_Paulo",
            payload={"top": 3},
            missed_run_policy="run-all",
        )
        JobSchedule.objects.upsert("clear-sessions", job_name="clearsessions", cron="@daily")
