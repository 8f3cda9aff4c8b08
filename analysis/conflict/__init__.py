"""What `analysis.gradients` is built from: restoring an objective, statistics and plots."""
