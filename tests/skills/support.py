import os
import sys
from pathlib import Path

WIKI = {"command": sys.executable, "args": [str(Path(__file__).with_name("wiki_server.py"))]}


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True
