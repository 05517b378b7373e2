import sys

from speechpt.review.command import main

sys.exit(main())
