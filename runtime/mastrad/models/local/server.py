"""The llama.cpp process: reads its config on stdin, reports on stdout, and dies with its parent."""

import json
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from mastrad.core.errors import describe
from mastrad.models.local import CONTEXT_WINDOW, READY, unavailable


def main() -> None:
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # progress bars come from a background group
    config = json.loads(sys.stdin.readline())
    threading.Thread(target=_die_with_parent, args=(config["socket"],), daemon=True).start()
    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        from mastrad.models.local.fetch import fetch

        _server = _serve(fetch(config["source"]), config["socket"], config["key"])
    except Exception as error:
        print(describe(error), file=parent, flush=True)
    else:
        print(READY, file=parent, flush=True)
    threading.Event().wait()


def _die_with_parent(socket: str) -> None:
    sys.stdin.read()
    shutil.rmtree(Path(socket).parent, ignore_errors=True)
    os._exit(0)


def _serve(gguf: Path, socket: str, key: str) -> Any:
    # llama.cpp's log goes to a file, which is read only if the model does not load.
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        import xllamacpp

        params = xllamacpp.CommonParams()
        params.model.path = str(gguf)
        params.hostnames, params.api_keys = [socket], [key]
        params.ui = params.endpoint_slots = params.warmup = False
        params.n_ctx, params.cache_ram_mib, params.verbosity = CONTEXT_WINDOW, 512, 1
        params.sampling.temp = 0.0  # small models call tools reliably only when greedy
        try:
            return xllamacpp.Server(params)
        except Exception as error:
            log.seek(0)
            logged = re.search(r"error[^\n]*", log.read().decode(errors="replace"))
            message = f"llama.cpp cannot load {gguf}: {logged[0] if logged else error}."
            raise unavailable(f"{message} Use another GGUF file.") from None


if __name__ == "__main__":
    main()
