"""What every worker does for the fleet, besides running jobs."""
