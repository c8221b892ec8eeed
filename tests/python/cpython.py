"""Runs CPython's own tests of queues, pools and executors with slabd's classes in their place.

The tests that must fail are listed with their reasons. Any other outcome is an error.
"""
import concurrent.futures.process
import faulthandler
import multiprocessing
import re
import sys
import test.support
import unittest

import slabd

CLASSES = r"WithProcessesTest(Queue|Pool|PoolWorkerErrors|PoolWorkerLifetime)|ProcessPool\w+"
PRIVATE = r"AttributeError: '(Executor|Pool|Queue)' object has no attribute '_\w+'"
DIFFERENCES = {
    "a death, or a pickle that cannot be loaded, fails one task and does not break the pool": """
        test_crash_at_task_unpickle test_crash_during_func_exec_on_worker test_shutdown_deadlock
        test_crash_during_result_pickle_on_worker test_error_at_task_unpickle test_exit_at_task_unpickle
        test_error_during_result_unpickle_in_result_handler
        test_exit_during_result_unpickle_in_result_handler""",
    "the remote traceback is of multiprocessing's class": r"ExecutorTest\.test_traceback",
    "max_tasks_per_child works under fork": "Fork[A-Z].*test_max_tasks_per_child",
    "there are no chunks, whose first items could be lost": "test_imap_handle_iterable_exception",
    "a Pool that is dropped is terminated with no warning": "test_resource_warning",
    "put raises an error in pickling": "test_queue_feeder_donot_stop_onexc",
    "it starts a new interpreter, which has the standard classes": """
        test_submit_after_interpreter_shutdown test_interpreter_shutdown test_hang_issue39205""",
}


def cases(suite):
    for each in suite:
        yield from cases(each) if isinstance(each, unittest.TestSuite) else [each]


def main():
    concurrent.futures.ProcessPoolExecutor = slabd.Executor
    test.support.verbose = 0
    for name in "Queue", "JoinableQueue", "Pool":
        setattr(multiprocessing, name, getattr(slabd.multiprocessing, name))
    differing = "|".join(name + "$" for names in DIFFERENCES.values() for name in names.split())
    result, passed, private, wrong = unittest.TestResult(), 0, 0, 0
    modules = ["test.test_concurrent_futures", "test.test_multiprocessing_fork"]
    for case in cases(unittest.defaultTestLoader.loadTestsFromNames(modules)):
        if not (re.fullmatch(CLASSES, type(case).__name__)
                and re.search("|".join(sys.argv[1:]), case.id())):
            continue
        faulthandler.dump_traceback_later(100, exit=True)
        before = len(result.errors), len(result.failures)
        result._testRunEntered = False
        result._previousTestClass = None
        unittest.TestSuite([case]).run(result)
        problems = result.errors[before[0]:] + result.failures[before[1]:]
        if any(re.search(PRIVATE, text) for _, text in problems):
            private += 1
        elif bool(problems) != bool(re.search(differing, case.id())):
            wrong += 1
            print("FAILED" if problems else "PASSED UNEXPECTEDLY", case.id(),
                  *(text for _, text in problems), sep="\n", flush=True)
        passed += not problems
    print(f"{result.testsRun} tests: {passed} pass, {private} need private attributes, "
          f"{wrong} are wrong, and the rest differ on purpose")
    sys.exit(wrong or not result.testsRun)


if __name__ == "__main__":
    main()
