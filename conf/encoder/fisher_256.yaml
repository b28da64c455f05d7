defaults:
  - fisher
  - _self_

gaussians: 256
samples: 100000
