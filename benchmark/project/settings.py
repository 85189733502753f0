"""What all contenders share. The database and their own settings arrive as JSON."""

import json
import os

SECRET_KEY = "only-for-benchmarks"
DEBUG = False
TIME_ZONE = "UTC"

globals().update(json.loads(os.environ["BENCHMARK_SETTINGS"]))
