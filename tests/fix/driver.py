"""Runs a shell command through the product in a separate process.

Usage, in a repository: python driver.py SANDBOX IMAGE COMMAND
"""

import signal
import sys
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.fix.support import create_workspace

# as in a real run: a background job ignores SIGINT
signal.signal(signal.SIGINT, signal.default_int_handler)
if __name__ == "__main__":
    sandbox, image, command = sys.argv[1:]
    with closing(
        create_workspace(Path.cwd(), {"sandbox": sandbox} | ({"test-image": image} if image else {}))
    ) as workspace:
        tools = {tool.name: tool for tool in workspace.get_working_copy().build_tools()}
        print(tools["shell"].run(command=command))
