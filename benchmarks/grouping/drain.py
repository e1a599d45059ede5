"""Runs Drain3 as a command, to time it like `sweny scan`: python drain.py SETUP FILE [--members]"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from drain3 import TemplateMiner
from drain3.masking import MaskingInstruction
from drain3.template_miner_config import TemplateMinerConfig

# Drain3 masks nothing by default; its manual suggests masking addresses, hexadecimal ids and numbers.
SETUPS = {
    "default": {},
    "masked": {
        "IP": r"(?<![A-Za-z0-9])\d{1,3}(?:\.\d{1,3}){3}(?![A-Za-z0-9])",
        "HEX": r"(?<![A-Za-z0-9])(?:0x[0-9a-fA-F]+|[0-9a-f]{8}[0-9a-f-]*)(?![A-Za-z0-9])",
        "NUM": r"(?<![A-Za-z0-9])[-+]?\d+(?![A-Za-z0-9])",
    },
}


def main(setup: str, path: str, members: str = "") -> None:
    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(pattern, name) for name, pattern in SETUPS[setup].items()]
    miner, clusters = TemplateMiner(config=config), defaultdict(list)
    with Path(path).open(errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            cluster = miner.add_log_message(line.rstrip())["cluster_id"]
            if members:
                clusters[cluster].append(number)
    json.dump({"groups": [{"members": numbers} for numbers in clusters.values()]}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
