"""Plain torch functions. `kernels` holds the fast forms of a few of them."""
