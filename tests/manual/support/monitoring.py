FILES = {
    "ops/chat.py": "posted = []\npost_message = posted.append",
    "reports/jobs.py": """
from django_cron_jobs import job

@job("report.build")
def build_report(): ...
""",
}
