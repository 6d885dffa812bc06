"""The examiner runs tests and trusted modules in a separate process, which the student's code cannot modify.

A test reaches the student's code through remote calls. Read the package in this order:

1. `codec/` copies values between the processes. Start with `packing`, `standard_types` and `encoding`. A mutable
   value has a *replica* in each process, which `replicas` keeps in sync.
2. `proxies/` represents objects that cannot be copied. Start with `objects`, `references` and `classes`.
   `examiner_objects` decides what the student's code may access, and `one_way_references` lists what each side accepts.
3. `rpc/` carries the calls in both directions. Start with `wire_format` and `bridge`.
4. `examiner_side` is one end of the bridge. `serving` has the student's end, and connects both to the kernel.
5. `mirror`, `visible_names` and `random_streams` make the two processes behave like one.
"""
