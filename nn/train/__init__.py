"""`nn.fit` and `nn.predict`."""
