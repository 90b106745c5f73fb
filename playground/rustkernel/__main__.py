import sys

from rustkernel.cli import main

sys.exit(main())
