base: base
model:
  simplify: true
  attention_gate: true
  cbam: true
