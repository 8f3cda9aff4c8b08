"""The trainer, its checkpoints and optimizers, and the training tasks."""
