"""Code rules, such as "no sorted(), no loops, must recurse", which are checked against the code that actually ran.

Read the package in this order:

1. `vocabulary` and `names` define what a rule can refer to.
2. `syntax` finds the constructs and names in a piece of code. `bytecode` does so when there is no source.
3. `host` and `authors` decide which code is the student's.
4. `tracing` checks a block, `statements` checks a variable, and `verdict` builds the error message.
5. `api` contains the functions that tests call. In isolated mode, they use `remote`.

A kernel imports only `host` until a test uses a rule.
"""
