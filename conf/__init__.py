"""The presets, installed as `joint.conf`."""
