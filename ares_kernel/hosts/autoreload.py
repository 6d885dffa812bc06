"""The private names of IPython's `%autoreload`, which since IPython 9 patches changed functions one by one."""

PATCHER = "IPython.extensions.deduperreload"  # the package that does so
PATCH_CLASS = "__autoreload_class__"  # the class in which it compiles a method
