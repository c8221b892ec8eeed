"""The pool of processes behind Executor and Pool.

    caller --> manager thread --tasks--> workers --results--> manager thread --> caller
                     `--> crew, which starts the workers and reports how each has ended

A worker has its task on lease, so after its death the daemon returns that to the manager, whole.
"""
