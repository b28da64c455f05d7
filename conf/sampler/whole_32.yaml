defaults:
  - dense
  - _self_

sizes: [32]
step: 32
