"""python train.py --attacker qwen2.5-3b --judge medgemma-4b"""

import sys

from medical.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
