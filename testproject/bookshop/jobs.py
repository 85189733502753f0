"""The shop's handlers. They only pretend to work, but their failures are real."""

import asyncio
import logging
import random
import time
from datetime import date
from decimal import Decimal
from typing import Literal

from django_cron_jobs import (
    Limit,
    PermanentError,
    Skip,
    Snooze,
    current_job,
    each,
    gather,
    job,
    progress,
    register_command,
    step,
)

from .history import take_minutes

logger = logging.getLogger(__name__)

PRICES = {"Dom Casmurro": 9, "Middlemarch": 14, "The Leopard": 11, "Things Fall Apart": 10}
TAX_RATES = {"PT": 0.06, "ES": 0.04}

register_command("clearsessions")


def pretend_to_work() -> None:
    time.sleep(random.uniform(0.005, 0.03))


@job("baskets.release")
def release_reservations() -> dict[str, int]:
    """Put the books in abandoned baskets back on sale."""
    pretend_to_work()
    return {"released": random.randint(0, 3)}


@job("stock.sync", timeout=60, max_attempts=5, retry_delay=5)
def sync_stock(supplier: str, api_key: str) -> dict[str, int]:
    """Fetch a supplier's stock levels."""
    logger.info("Asking %s for stock levels", supplier)
    pretend_to_work()
    if random.random() < 0.35:
        raise ConnectionError(f"{supplier} answered 503 Service Unavailable")
    return {title: random.randint(0, 40) for title in PRICES}


@job("accounts.export", max_attempts=2, retry_delay=5)
def export_accounts() -> None:
    """Send the day's takings, by country, to the accountant."""
    pretend_to_work()
    for country in "PT", "ES", "BR":
        print(f"{country}: tax at {TAX_RATES[country]:.0%}")


@job("sales.report", queue="reports", timeout=600)
def sales_report(top: int = 10) -> None:
    """Print yesterday's best sellers."""
    take_minutes(6)
    takings = {title: price * random.randint(1, 30) for title, price in PRICES.items()}
    for title in sorted(takings, key=takings.__getitem__, reverse=True)[:top]:
        print(f"{title:<20} {takings[title]:>4} EUR")


@job("catalogue.import", timeout=3600)
def import_catalogue() -> None:
    """Read the wholesaler's whole catalogue, which grows every day."""
    take_minutes(53, more_each_day=0.9)


@job("database.back_up")
def back_up() -> None:
    take_minutes(18)


@job("suppliers.pay")
def pay_suppliers() -> None:
    """Pay the invoices that have come due."""
    if random.random() < 0.25:
        raise Skip("No invoice is due today.")
    take_minutes(2)


@job("accounts.close")
def close_the_month() -> str:
    run = current_job()
    take_minutes(25)
    return f"Closed {(run and run.scheduled_for) or date.today():%B %Y}"


@job("search.reindex")
def reindex() -> None:
    """Rebuild the search index, a book at a time."""
    for done, title in enumerate(PRICES):
        progress(done, len(PRICES), "books")
        time.sleep(6)
        print(f"Indexed {title}")


@job("newsletter.send", queue="mail")
def send_newsletter(address: str) -> None:
    """Send this month's newsletter to one reader."""
    pretend_to_work()
    if address.endswith(".invalid"):
        raise PermanentError(f"The mail server does not know {address}")


@job("orders.confirm", priority=10)
async def confirm_order(title: str) -> str:
    """Tell a customer that their book is on its way."""
    await asyncio.sleep(3)
    return f"Confirmed one copy of {title}"


@job("orders.refund", permission="bookshop.refund_order", max_attempts=1)
def refund_order(
    order: int,
    amount: Decimal,
    reason: Literal["damaged", "late", "never arrived"],
    bought_on: date | None = None,
    tell_the_customer: bool = True,
) -> str:
    """Pay a customer back. Support staff may run this, and nothing else."""
    if amount > 100:
        raise PermanentError(f"{amount} EUR is more than order {order} cost")
    print(f"Asking the bank to return {amount:.2f} EUR for order {order} ({reason})")
    time.sleep(3)
    if tell_the_customer:
        print(f"Told the customer about their order of {bought_on or 'today'}")
    return f"Refunded {amount:.2f} EUR"


gateway = Limit("gateway", running=1, rate="4/m", per="account_id")


@job("invoice.charge", queue="payments", limit=gateway, retry_on=ConnectionError, start_within=3600)
def charge(account_id: int, amount: Decimal) -> str:
    """Charge a trade customer. The gateway takes only so many calls for each account."""
    pretend_to_work()
    if random.random() < 0.2:
        raise Snooze(20)  # Pretend that the gateway answered 429.
    return f"Charged {amount} EUR to account {account_id}"


def reprice(isbn: int) -> None:
    time.sleep(0.5)
    print(f"Repriced book {isbn}")


@job("shops.notify")
def notify_shop(shop: int) -> None:
    time.sleep(random.uniform(0.2, 1))


@job("catalogue.reprice")
def reprice_catalogue() -> dict[str, int]:
    """Reprice every book, and tell the shops. Press Ctrl-C midway and start again: it resumes."""
    step("exchange rate", lambda: Decimal("1.08"))
    books = each("books", range(1, 241), reprice)
    shops = gather("shops", notify_shop.enqueue_many, [{"shop": number} for number in range(40)])
    return {"books": books, "shops": shops.count()}
