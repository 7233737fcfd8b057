base: daft-net
loss:
  mutual_information: 0
