"""The connection to a Jupyter front end."""
