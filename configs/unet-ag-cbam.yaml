base: base
model:
  simplify: false
  attention_gate: true
  cbam: true
