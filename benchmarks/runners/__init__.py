"""One runner for each library.

A runner's `TASKS` maps a workload's task to a function from a `Job` to a list of strategies. That function sets up what
a user would keep between calls, such as compiled functions and pools. A strategy does the timed work and returns its
figures. A new process is timed with the first strategy, and warm calls with the fastest.
"""
