# Needs --plugin gender_head, and a field `gender` of `f` or `m` in every manifest row.
extends: tiny
model:
  heads:
    gender: {hidden_dim: 32}
train:
  weights: {gender: 0.5}
