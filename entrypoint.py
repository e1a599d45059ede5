"""The container's first process. No shell may come before it, as one would drop variables like INPUT_DD-API-KEY."""

import sys

from triage.action import main

if __name__ == "__main__":
    sys.exit(main())
