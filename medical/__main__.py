import sys

from medical.cli import main

sys.exit(main())
