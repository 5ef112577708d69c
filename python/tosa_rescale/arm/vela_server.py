"""A script that imports Vela once, and forks for each compile.

Starting Vela takes longer than compiling a small graph. A fork is as isolated as a new process:
a crash or an endless loop ends only that compile, and no state passes to the next one.

A request is a line of JSON: the directory, Vela's arguments and the time limit in seconds. The
answer is a line with the exit code. What Vela prints goes to `log` in the directory.
"""

import json
import os
import signal
import sys
import traceback
from typing import NoReturn

from ethosu.vela import vela
from ethosu.vela.errors import VelaError


def _compile(directory: str, arguments: list[str], seconds: float) -> NoReturn:
    code = 1
    try:
        os.chdir(directory)
        log = os.open("log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, sys.stdout.fileno())
        os.dup2(log, sys.stderr.fileno())
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # Ends the process even inside C++.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        code = vela.main(arguments)
    except VelaError as error:
        print(error.data)
    except Exception as error:
        print(*traceback.format_exception_only(error))
    finally:
        sys.stdout.flush()
        os._exit(code)


if __name__ == "__main__":
    for request in sys.stdin:
        if (child := os.fork()) == 0:
            _compile(*json.loads(request))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
