"""Results: their formats, the manifest and index, publishing, and reading back."""
