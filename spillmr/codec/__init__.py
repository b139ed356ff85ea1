"""Keys and values as bytes and columns, and back."""
