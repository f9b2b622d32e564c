"""What was passed to gradcheck, brought to one form."""
