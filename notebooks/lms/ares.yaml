version: 1
allow:
  files:
    - {path: temperatures.csv, access: [read]}
limits:
  timeout: 2
