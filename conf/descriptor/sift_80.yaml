defaults:
  - sift_64
  - _self_

components: 80
