defaults:
  - guided
  - _self_

grid: 12
