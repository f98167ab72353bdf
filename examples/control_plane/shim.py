"""The parent of one command. It outlives the service, so that the exit code is never lost."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

CANNOT_RUN = 127


def write(path: Path, text: str) -> None:
    """Whole or not at all, and for this user alone."""
    draft = path.with_suffix(f".{os.getpid()}.draft")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def main(lock: int, term_file: Path, term: str) -> None:
    if term_file.read_text() != term:
        return  # Whoever started this shim has been replaced, and its successor decides.
    signal.signal(signal.SIGTERM, lambda *_: None)  # it is meant for the command
    write(Path("pid"), str(os.getpid()))
    try:
        command, environment = json.loads(Path("order").read_text())
        Path("work").mkdir(exist_ok=True)
        code = subprocess.call(command, cwd="work", env=os.environ | environment, pass_fds=[lock])
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr, flush=True)
        code = CANNOT_RUN
    write(Path("exit"), str(code))
    # Whatever the command left behind would be using room that is about to be given away.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
