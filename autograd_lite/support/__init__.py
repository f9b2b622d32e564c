"""What every floor may use, and which knows nothing of derivatives: pytrees, users' objects, CPython's insides."""
