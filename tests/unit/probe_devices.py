"""Devices for the probe that do no work, and fail as $FAULT says: GPU, check, and how."""

import os
import signal
import time


def versions():
    return {"PyTorch": "none"}


class Gpu:
    def __init__(self, index):
        self._index = index

    def count(self):
        return {"gpus": 3}

    def __getattr__(self, check):
        place, _, how = os.environ.get("FAULT", "").rpartition(" ")
        if place == f"{self._index} {check}":
            if how == "dies":
                os.kill(os.getpid(), signal.SIGSEGV)
            if how == "hangs":
                time.sleep(600)
            if how == "raises":
                raise RuntimeError('"é' * 2000)
            return lambda *_: {"value": 1.0}
        return lambda *_: {"model": "X"} if check == "open" else {"value": 100.0}
