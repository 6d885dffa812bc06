"""What `%load_ext ares` loads. The package is `ares_kernel`."""

import os
import sys

# IPython has put the student's folder on the path, and nothing that Ares imports may come from there.
_path, sys.path[:] = sys.path[:], [entry for entry in sys.path if entry not in ("", ".", os.getcwd())]
try:
    from ares_kernel.kernel.extension.loading import load_ipython_extension
finally:
    sys.path[:] = _path

__all__ = ["load_ipython_extension"]
