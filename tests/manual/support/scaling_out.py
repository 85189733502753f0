NEEDS = ["celery", "django.tasks"]

FILES = {
    "mysite/celery.py": """
from celery import Celery

app = Celery("mysite", broker="memory://")
app.autodiscover_tasks()
""",
    "mysite/__init__.py": "from .celery import app",
    "newsletter/tasks.py": """
from django.tasks import task

@task
def send_digest(period): ...
""",
}
