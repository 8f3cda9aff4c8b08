"""The multitask study: the joint model under each multitask strategy, against single-task baselines."""
