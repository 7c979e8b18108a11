"""The console script tune, which replaces itself with the package's binary."""

import os
import signal
import sys
from typing import NoReturn

from gemmtune import _binaries


def main() -> NoReturn:
    # Python ignores these signals, and a program that 'tune exec' starts could inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    binary = str(_binaries.packaged("tune"))
    os.execv(binary, [binary, *sys.argv[1:]])
