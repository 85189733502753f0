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
            cron="0 0 * * *",
            timezone="America/Sao_Paulo",
            payload={"top": 3},
            missed_run_policy="run-all",
        )
        JobSchedule.objects.upsert(
            "import-catalogue",
            job_name="catalogue.import",
            cron="30 2 * * *",
            timezone="Europe/Lisbon",
            description="Gets slower every night, and is nearing its timeout.",
        )
        JobSchedule.objects.upsert(
            "back-up", job_name="database.back_up", cron="0 3 * * *", timezone="Europe/Lisbon"
        )
        JobSchedule.objects.upsert(
            "pay-suppliers",
            job_name="suppliers.pay",
            cron="0 10 * * *",
            timezone="Europe/Lisbon",
            calendar="weekdays",
        )
        JobSchedule.objects.upsert(
            "close-the-month",
            job_name="accounts.close",
            cron="0 18 L * *",
            timezone="Europe/Lisbon",
            calendar="weekdays",
            on_day_off="previous",
            description="Runs on the last working day of the month.",
        )
        JobSchedule.objects.upsert("clear-sessions", job_name="clearsessions", cron="@daily")
