base: daft-net
loss:
  entropy: 0
