"""The papers' equations in plain torch. `speechpt.kernels` has faster forms of them, with the same parameters."""
