version: 1
limits:
  timeout: 5
trusted:
  isolated: auto
