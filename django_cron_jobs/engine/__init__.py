"""Every change to the state of a job, a schedule or a worker, as plain functions."""
