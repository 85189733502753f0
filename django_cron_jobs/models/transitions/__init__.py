"""Every change to the state of a job or a schedule. docs/guarantees.md has the diagram."""
