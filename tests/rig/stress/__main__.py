"""Black-box stress cases: `python stress BINARY [--quick | CASE...]`. Without arguments it lists the cases.

`make test-rig` runs the `--quick` cases. Some of the others describe behaviour that is not implemented.

Each case asserts the correct behaviour: FAIL is a fault in the host, and ERROR is a failed setup. Every server is on
loopback, a watchdog kills the host at `rss_limit_mib`, and every case has a timeout. The Rust guest needs cargo with
the wasm32-wasip2 target. Variables:
  STRESS_CACHE      directory for the built guest and compiled code (default: in the temporary directory)
  STRESS_KEEP       directory in which to keep each case's files (default: deleted)
  FAKETIME_LIBRARY  path of libfaketimeMT.so.1, for the clock case
"""

import defaults  # noqa: F401
import recovery  # noqa: F401
import scale  # noqa: F401
from harness import main

import connectors  # noqa: F401  Importing a module registers its cases.

main()
