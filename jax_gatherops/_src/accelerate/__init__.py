"""accelerate: ``intercept`` and ``rewrite`` find JAX's sorts, and ``stand_ins`` runs them on the kernels."""
