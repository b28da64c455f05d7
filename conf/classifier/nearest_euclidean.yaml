defaults:
  - nearest
  - _self_

distance: euclidean
