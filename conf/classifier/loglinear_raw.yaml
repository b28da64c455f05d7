defaults:
  - loglinear
  - _self_

sqrt: false
