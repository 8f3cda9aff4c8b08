"""Readers of the manifest formats that are single files. `joint.data.lists` selects one and validates its rows."""
