"""Runs the command line, for `python -m jaxtutor`."""

import sys

from jaxtutor.cli import main

sys.exit(main())
