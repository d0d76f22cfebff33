import sys

from jaxtutor.cli import main

sys.exit(main())
