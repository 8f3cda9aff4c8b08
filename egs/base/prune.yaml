# The shipped model is not pruned. docs/deploy.md gives this run's speed and error rates.
extends: prune
data:
  hold_out: [ls116, ls1585, ls3660, ls4831, ls6467]  # for validation: noisy, and unseen by the speech encoder
