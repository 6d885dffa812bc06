"""`%ares restore`: runs the earlier cells again, and leaves the files as they were before the restore.

A cell that runs again must see the files as it first did, or a counter would count twice and a table would exist. So
`timeline.py` records the versions of the writable files around each cell. During a restore, it gives each cell
the old versions of those files that cells have written, and finally puts the current versions back. `journal.py` keeps
those on disk in case this process dies. All access goes through `file_access.py`, which never follows links.

What still fails: it is not known who changed a file. The kernel reports what Python writes, and the rest is a guess.
So if a restore overwrites a file that the user may have edited, it saves a backup and says where.
"""
