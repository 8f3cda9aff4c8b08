"""Synthetic training speech from the teacher model, Kokoro-82M. `run.sh` runs both steps."""
