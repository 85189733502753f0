"""Small helpers that know nothing of jobs: the clock, settings, logging and text."""
