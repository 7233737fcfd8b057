"""The experiment configs, installed as `daft_jax.configs`."""
