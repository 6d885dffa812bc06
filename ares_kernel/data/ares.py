"""What `%load_ext ares` loads. The package is `ares_kernel`."""

from ares_kernel.kernel.extension import load_ipython_extension

__all__ = ["load_ipython_extension"]
