base: base
model:
  family: segan
  multipliers: [1, 2, 4, 8]
# The critic's loss with a Dice term, as in the authors' code, and no cross-entropy.
loss:
  mask: 0
  dice: 1
  adversarial: 1
