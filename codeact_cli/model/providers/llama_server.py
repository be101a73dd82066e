"""The process behind a `local/` model. It prints its address, and serves until stdin closes."""

import json
import os
import sys
import threading

import xllamacpp

_FROM_EARLIER_TEXT = xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE
_TOKENS_GUESSED = 16  # on a processor, a longer guess that is wrong costs too much


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    path, key, window, slots = json.loads(sys.stdin.readline())
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    to_parent = os.dup(1)
    os.dup2(2, 1)  # llama.cpp logs to both

    parameters = xllamacpp.CommonParams()
    parameters.model.path = path
    parameters.n_ctx = window * slots
    parameters.n_parallel = slots
    # Much of an agent's reply copies earlier text, and checking a guess is quicker than writing.
    parameters.speculative.types = [_FROM_EARLIER_TEXT]
    parameters.speculative.ngram_simple.size_m = _TOKENS_GUESSED
    parameters.api_keys = [key]  # without one, any web page could use the server
    parameters.hostnames = ["127.0.0.1"]
    parameters.ui = False
    parameters.verbosity = 1  # errors only
    server = xllamacpp.Server(parameters)
    os.write(to_parent, f"{server.listening_address}\n".encode())
    watcher.join()


if __name__ == "__main__":
    main()
