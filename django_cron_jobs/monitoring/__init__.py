"""Reading how things stand, for the admin, the API, the command line and the alerts."""
