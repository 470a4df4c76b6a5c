"""How kernels are scheduled and cached on the backend at hand."""
