"""Networks as plain modules: backbones, heads, and the objectives that train them."""
