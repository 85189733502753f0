"""Times the admin's pages on large tables. docs/performance.md has the command and the figures."""
