base: base
model:
  simplify: true
  attention_gate: false
  cbam: true
