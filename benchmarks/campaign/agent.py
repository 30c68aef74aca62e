"""The process that gets killed. It takes a job a line, and answers when each has ended."""

import importlib
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.campaign.client import Client
from benchmarks.campaign.contenders import Task


def main(contender, port, keys, folder):
    answers, sys.stdout = sys.stdout, sys.stderr  # A library's prints must not pass for answers.
    module = importlib.import_module(f"benchmarks.campaign.contenders.{contender}")
    perform = module.prepare(Client(int(port), keys == "keys"), folder)
    lock = threading.Lock()

    def say(**answer):
        with lock:
            print(json.dumps(answer), file=answers, flush=True)

    def call(task):
        try:
            perform(task)
        except Exception as error:  # noqa: BLE001  The harness counts it.
            return type(error).__name__
        return None

    def work(order, texts, key_window, at_once):
        tasks = [Task(order, text, key_window) for text in texts]
        with ThreadPoolExecutor(len(tasks) if at_once else 1) as pool:
            errors = list(pool.map(call, tasks))
        # Of several calls for one order, one success is enough.
        say(order=order, error=errors[0] if all(errors) else None, at=time.time())

    say(ready=True)
    for line in sys.stdin:
        threading.Thread(target=work, kwargs=json.loads(line), daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
