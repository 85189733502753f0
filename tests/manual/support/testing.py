FAILS = ["report.build"]  # Outside the tests, nothing mocks fetch_sales.
