"""What was blocked or stopped: the record, the exceptions and their rendering."""
