"""The functions that users call. `bayesunmix` itself exports them."""
