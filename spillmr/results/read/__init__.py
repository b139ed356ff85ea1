"""Reading a result back."""
