defaults:
  - guided_plus
  - _self_

patches: 3000
images: 500
