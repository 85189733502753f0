# The tutorial's handler sleeps for a second for each customer.
SETUP = "import time; time.sleep = lambda seconds: None"
