base: base
model:
  simplify: false
  attention_gate: false
  cbam: false
