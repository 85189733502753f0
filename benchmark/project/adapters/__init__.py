"""One module per contender, with the same few functions, for the measures that it takes part in.

install(), serve()             its tables and its worker, if it is not a Django app
enqueue(number, wait)          one job, whose handler calls `ledger.sign(number, wait)`
enqueue_many(numbers, wait)    the same in bulk
finished()                     how many jobs the database shows as done
add_due_schedules(count, due)  daily schedules, all due at the minute `due`
fire(deadline)                 the scheduler's own pass, with none of its sleeping
queued()                       the number in each waiting job
"""
