# What students' code may do. All else is denied. `ares check` finds mistakes in this file.
version: 1
allow:
  imports: [numpy, pandas, matplotlib, mpl_toolkits, seaborn, scipy, sklearn, statsmodels, sympy, tqdm, ipywidgets,
            dateutil, pytz, PIL, joblib]
  files:
    # The notebook's folder. Access is any of read, overwrite, create, delete, execute. A rename needs delete.
    - {path: ., access: [read, create, overwrite, delete]}
  threads:
    - {class: joblib.Parallel, count: 64}  # scikit-learn's n_jobs
  # network:
  #   - {host: localhost, port: 8000, access: [connect, send, receive]}
  # commands:
  #   - {run: git, args: [--version]}
limits:
  timeout: 30  # seconds a cell
  memory: 2GB
