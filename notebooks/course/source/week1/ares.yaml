version: 1
limits:
  timeout: 5
