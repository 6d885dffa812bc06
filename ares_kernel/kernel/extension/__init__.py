"""`%load_ext ares`: the sandbox inside a stock kernel, without a supervisor."""
