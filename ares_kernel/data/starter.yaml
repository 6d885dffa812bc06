# This file lists what students' code may do. Everything else is denied. `ares check` finds mistakes in this file.
version: 1
allow:
  imports: [numpy, pandas, matplotlib, mpl_toolkits, seaborn, scipy, sklearn, statsmodels, sympy, tqdm, ipywidgets,
            dateutil, pytz, PIL, joblib]
  files:
    # The notebook's folder. Access is any of read, overwrite, create, delete, execute. A rename needs delete.
    - {path: ., access: [read, create, overwrite, delete]}
  commands:
    # These commands only display things. The files that they read need a read grant above, as in Python.
    - {run: ls, args: any}
    - {run: cat, args: any}
    - {run: head, args: any}
    - {run: tail, args: any}
    - {run: wc, args: any}
    - {run: pwd, args: any}
    - {run: echo, args: any}
    # - {run: git, args: [--version]}
  threads:
    - {class: joblib.Parallel, count: 64}  # scikit-learn's n_jobs
  # network:
  #   - {host: localhost, port: 8000, access: [connect, send, receive]}
limits:
  timeout: 30  # seconds per cell
  memory: 2GB
