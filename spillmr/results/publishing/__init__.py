"""Putting a finished result in its place: on a disk, or in an object store."""
