defaults:
  - nearest
  - _self_

distance: hdm
