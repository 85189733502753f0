"""Reading the schedules of another scheduler, for `jobs import`."""
