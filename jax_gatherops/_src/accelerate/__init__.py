"""accelerate. Tracing only marks equations. When JAX lowers them, ``rules`` put kernels in their place."""
