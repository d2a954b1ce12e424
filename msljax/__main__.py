"""`python -m msljax`."""

import sys

from msljax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
