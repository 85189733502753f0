"""The child processes in which handlers run, and the thread that manages them."""
