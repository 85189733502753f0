from django_cron_jobs import register_command

register_command("errand")
