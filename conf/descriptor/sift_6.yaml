defaults:
  - sift
  - _self_

components: 6  # few enough for encoder=histogram
